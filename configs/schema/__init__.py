"""One frozen section for each group of keys."""

__all__ = ["base", "engine", "evaluator", "fleet", "output", "play", "search", "setup"]
