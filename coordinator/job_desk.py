"""The first release's name for `coordinator.jobs`. Both names import the same module."""

import sys

from coordinator import jobs

sys.modules[__name__] = jobs
