"""Moves each game between Python, its search thread and a net's batches. Only the Python side needs the GIL."""
