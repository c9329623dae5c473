"""The coordinator, which keeps the store's jobs supplied with workers and nets."""
