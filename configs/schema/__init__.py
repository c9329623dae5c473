"""One frozen section for each group of keys."""

__all__ = ["base", "engine", "evaluator", "fleet", "match", "output", "play", "search", "setup"]
