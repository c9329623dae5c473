"""The fleet's past: each node's and device's speed and faults, and the events. All of it is kept in the store."""
