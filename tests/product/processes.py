"""Runs commands as a user does, and checks how they end."""

import contextlib
import os
import re
import secrets

import psutil

from tests.coordinator.clusters import is_running

_MARK = "KATAFLEET_TEST_MARK"


@contextlib.contextmanager
def no_strays(environment=os.environ):
    """Yields an environment whose mark every descendant inherits, even in a session of its own. None may remain."""
    mark = secrets.token_hex(8)
    try:
        yield {**environment, _MARK: mark}
    finally:
        strays = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == mark and is_running(process):
                    strays.append(process.cmdline())
                    process.kill()
    assert not strays


def assert_refused(result, message, status=2):
    """The output ends in the one error, which matches `message`."""
    assert "Traceback" not in result.stderr, result.stderr
    before, *errors = re.split(r"(?im)^error: ", result.stderr)
    assert (result.returncode, len(errors), result.stdout) == (status, 1, ""), result.stderr
    assert re.search(message, errors[0], re.DOTALL), result.stderr
    assert len(before + errors[0]) < 2000
