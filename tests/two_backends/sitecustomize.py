"""With this folder on `PYTHONPATH`, Ray's workers can choose between the back ends that `$TWO_BACKENDS` names."""

import os
import sys

if "TWO_BACKENDS" in os.environ and any(word.endswith("default_worker.py") for word in sys.orig_argv):
    from tests.worker.lane.two_backends import offer

    offer(setattr, *os.environ["TWO_BACKENDS"].split())
