"""KataGo's `.cfg` format: from its text to a checked `Config`."""
