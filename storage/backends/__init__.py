"""The two kinds of store, a folder and an S3 prefix, and the code that opens one from its URL."""
