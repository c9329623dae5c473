"""The processes that coordinators and workers run in, with or without Ray."""
