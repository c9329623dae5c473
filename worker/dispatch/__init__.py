"""Moves each game between Python, its search thread and a net's batches. Only Python's part needs the GIL."""
