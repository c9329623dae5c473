"""One frozen section for each group of keys."""
