"""The fleet's status for people and for Prometheus: a web page, `/metrics`, and a terminal view."""

from katafleet.coordinator.dashboard.server import serve_dashboard

__all__ = ["serve_dashboard"]
