"""Helpers for every test folder."""

import io
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest

from katafleet.cli import run_command_line
from katafleet.common.logs import LOGGER

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
DATA = ROOT / "tests" / "fixtures"
TOOLS = ROOT / "tools"
SERVERS = ROOT / ".tools"
"""Where `.ci/run` installs the real servers and libraries."""
IN_CI = bool(os.environ.get("CI"))


def need(present, reason):
    """Skip a test that lacks a server or reference data, except in CI, which must have them all."""
    if not present:
        (pytest.fail if IN_CI else pytest.skip)(reason)


def katafleet(*arguments, timeout=500, **options):
    """Run the real command line to its end."""
    command = [sys.executable, "-m", "katafleet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)


def in_process(*arguments, cwd="."):
    """Like `katafleet`, without the cost of starting Python. It is for commands that play nothing."""
    output, messages, level = io.StringIO(), io.StringIO(), LOGGER.level
    with (
        patch.object(sys, "argv", ["katafleet", *map(str, arguments)]),
        patch.multiple(LOGGER, handlers=[], propagate=LOGGER.propagate),
        chdir(cwd),
        redirect_stdout(output),
        redirect_stderr(messages),
        pytest.raises(SystemExit) as ending,
    ):
        run_command_line()
    LOGGER.setLevel(level)
    return subprocess.CompletedProcess(arguments, ending.value.code, output.getvalue(), messages.getvalue())


def with_stand_in_device(environment=os.environ):
    """The environment in which the CPU back end sleeps for each batch. See `stand_in_device/sitecustomize.py`."""
    paths = [str(ROOT / "tests/stand_in_device"), str(ROOT), *filter(None, [environment.get("PYTHONPATH")])]
    return {**environment, "PYTHONPATH": os.pathsep.join(paths)}
