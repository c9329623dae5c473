"""A job's record and its parts. Nothing here uses a store."""
