from tests.coordinator.dashboard.browser import chromium  # noqa: F401
