"""Elo ratings: gathering game results, fitting the ratings, and presenting them for `rate` and the dashboard."""
