"""What `katafleet data` does: lists, retracts and sums up a store's training data."""
