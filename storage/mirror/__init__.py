"""`sync`, which mirrors a store's committed data to a folder."""
