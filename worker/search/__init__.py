"""KataGo's selfplay search, for many games at once. `requests` and `forest` are its interface to Python."""
