"""Helpers for every test folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
DATA = ROOT / "tests" / "fixtures"
TOOLS = ROOT / "tools"
SERVERS = ROOT / ".tools"
"""Where `.ci/run` installs the real servers and libraries."""
IN_CI = bool(os.environ.get("CI"))
THOROUGH = IN_CI and bool(os.environ.get("THOROUGH"))
"""Adds the cases that would take CI past half an hour."""
only_in_ci = pytest.mark.skipif(not IN_CI, reason="it is slow, and is left to CI")


def need(present, reason):
    """Skip a test that lacks a server or reference data, except in CI, which must have them all."""
    if not present:
        (pytest.fail if IN_CI else pytest.skip)(reason)


def katafleet(*arguments, timeout=500, **options):
    """Run the real command line to its end."""
    command = [sys.executable, "-m", "katafleet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)
