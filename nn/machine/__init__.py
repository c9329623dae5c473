"""What this machine has: its GPUs, cores and memory, and the settings that were found fastest on it."""
