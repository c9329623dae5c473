"""Only what the check of a checkout asks for. The real one takes seconds to import."""

from types import SimpleNamespace

cuda = SimpleNamespace(is_available=lambda: False)
