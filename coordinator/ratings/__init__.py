"""Elo ratings: the fit, what it is given, and what `rate` and the dashboard show of it."""
