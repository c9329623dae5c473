"""The coordinator's loop and what it tracks: jobs, live workers, failures and leader election."""
