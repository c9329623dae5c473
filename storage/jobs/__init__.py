"""Jobs. A `JobReader` gives a job's `JobSnapshot`, and only `reconcile` changes its state."""
