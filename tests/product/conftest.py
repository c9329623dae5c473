import subprocess
import sys

import psutil
import pytest

from katafleet.cli import run_command_line
from katafleet.common.logs import LOGGER
from tests.servers import minio, s3_url  # noqa: F401


@pytest.fixture
def command_line(tmp_path, monkeypatch, capfd):
    """Runs the command line in this process, in an empty folder. A traceback would be an exception here."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    level = LOGGER.level
    monkeypatch.setattr(LOGGER, "handlers", [])
    monkeypatch.setattr(LOGGER, "propagate", LOGGER.propagate)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["katafleet", *map(str, arguments)])
        children = set(psutil.Process().children())
        with pytest.raises(SystemExit) as ending:
            run_command_line()
        assert set(psutil.Process().children()) <= children
        return subprocess.CompletedProcess(arguments, ending.value.code, *capfd.readouterr())

    yield run
    LOGGER.setLevel(level)
