"""The index of a store's committed data, and the operations on it: checking, retracting and pruning."""
