"""Selfplay on one device."""

__all__ = ["data", "engine", "games", "go", "inspection", "lane", "search", "verify"]
