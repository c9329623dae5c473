"""Selfplay on one device."""
