"""Runs commands as a user does, and checks how they end."""

import contextlib
import os
import re
import secrets
import time

import psutil

from tests.coordinator.clusters import is_running

_MARK = "KATAFLEET_TEST_MARK"
_PATIENCE_SECONDS = 10
"""How long a child may outlive its parent. It needs time to finish its imports and notice, but not to compile."""


@contextlib.contextmanager
def no_strays(environment=os.environ):
    """Yields an environment whose mark every descendant inherits, even in a session of its own. None may remain."""
    mark = secrets.token_hex(8)
    try:
        yield {**environment, _MARK: mark}
    finally:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (strays := _marked(mark)) and time.monotonic() < deadline:
            psutil.wait_procs(strays, timeout=0.1)
        for process in strays:
            with contextlib.suppress(psutil.Error):
                process.kill()
    assert not [process.info["cmdline"] for process in strays]


def _marked(mark):
    found = psutil.process_iter(["environ", "cmdline"])
    return [it for it in found if (it.info["environ"] or {}).get(_MARK) == mark and is_running(it)]


def assert_refused(result, message, status=2):
    """The output ends in the one error, which matches `message`."""
    assert "Traceback" not in result.stderr, result.stderr
    before, *errors = re.split(r"(?im)^error: ", result.stderr)
    assert (result.returncode, len(errors), result.stdout) == (status, 1, ""), result.stderr
    assert re.search(message, errors[0], re.DOTALL), result.stderr
    assert len(before + errors[0]) < 2000
