"""Implements `katafleet data`: lists, retracts and summarises a store's training data."""
