"""The coordinator's loop and what it keeps track of: jobs, live workers, faults, and who leads."""
