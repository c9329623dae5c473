"""The commands that play: `serve`, `run`, `match` and `gatekeeper`. All four run the loop in `session.py`."""
