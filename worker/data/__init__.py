"""The training data: rows, SGF records, the files that hold them, and the checks on those files."""
