"""Reads KataGo's `.cfg` format into a validated `Config`."""
