"""KataGo's selfplay search, for many games at once. `forest.Forest` runs it; `requests` says what games may ask."""
