"""Runs KataGo's scripts as child processes that never outlive this one, and decides when to give up on one."""

import logging
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from katafleet.common import clock
from katafleet.common.errors import KatafleetError

log = logging.getLogger(__name__)

MAX_FAILURES = 5
SILENT_SECONDS = 3600.0
"""A script that has work and prints nothing for this long has hung. Compiling a large net takes minutes."""
MAX_LOG_BYTES = 8 << 20
_LINES_SHOWN, _BYTES_SHOWN = 15, 3000
_GUARD = ["sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]
"""A guard shares a script's process group, and kills that group when its input closes.

This process holds that input open, so no script outlives it, however it ends.
"""


class ScriptFailed(KatafleetError):
    """Training cannot go on, and the message ends with a script's own last lines."""


class Script:
    """One of KataGo's scripts, of which at most one run is alive."""

    def __init__(self, label: str, log_path: Path, lock: int) -> None:
        """`lock` is the descriptor of the folder's lock. A run keeps it, so no later `train` can overlap that run."""
        self._label, self._log_path, self._lock = label, log_path, lock
        self._current_folder = Path.cwd()  # for the user's relative paths. Joining Ray changes it for a moment.
        self._guard: subprocess.Popen[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._failures, self._start_after = 0, 0.0
        self._log_bytes, self._heard_at = 0, 0.0

    @property
    def is_running(self) -> bool:
        """True from `start` until `poll` has seen its end, or until `kill`."""
        return self._process is not None

    @property
    def may_start(self) -> bool:
        return self._process is None and clock.monotonic() >= self._start_after

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        trim_log(self._log_path)
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        with self._log_path.open("ab", buffering=0) as output:
            output.write(os.fsencode(f"$ {shlex.join(command)}\n"))
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self._current_folder,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
                process_group=self._guard.pid,
                pass_fds=[self._lock],
            )
        self._heard_at = clock.monotonic()

    def tell(self, line: str) -> None:
        """Write a line to the run's standard input. Its time without output counts from now."""
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # it has died, which the next `poll` finds
            self._process.stdin.write(f"{line}\n".encode())
        self._heard_at = clock.monotonic()

    def poll(self, *, is_idle: bool = False) -> bool:
        """Return True once, when the run has ended well. A run that failed or hung is counted, and may be repeated.

        Raises `ScriptFailed` after too many failures in a row. `is_idle` says that the script has reason to be silent.
        """
        if self._process is None:
            return False
        if (status := self._process.poll()) is not None:
            self.kill()
            if status:
                self.fail(f"was killed by signal {-status}" if status < 0 else f"ended with status {status}")
            return status == 0
        if self._guard and self._guard.poll() is not None:
            self.fail("has lost the process that would end it with this one")
            return False
        with suppress(FileNotFoundError):
            before, self._log_bytes = self._log_bytes, self._log_path.stat().st_size
            is_idle |= self._log_bytes != before
        if is_idle:
            self._heard_at = clock.monotonic()
        elif clock.monotonic() - self._heard_at > SILENT_SECONDS:
            self.fail(f"has printed nothing for {SILENT_SECONDS / 60:.0f} minutes")
        return False

    def fail(self, how: str) -> None:
        """End the run, and count it as failed."""
        self.kill()
        self._failures += 1
        if self._failures >= MAX_FAILURES:
            raise self.error(f"{self._label} has failed {self._failures} times in a row, and last {how}")
        self._start_after = clock.monotonic() + 2 ** (self._failures - 1) - 1
        log.warning("%s %s, and is started again. Its output is in %s", self._label, how, self._log_path)

    def note_success(self) -> None:
        self._failures = 0

    def error(self, text: str) -> ScriptFailed:
        lines = _tail(self._log_path, _BYTES_SHOWN).decode(errors="replace").splitlines()[-_LINES_SHOWN:]
        return ScriptFailed("\n".join([f"{text}. {self._log_path} ends with:", *lines]))

    def kill(self) -> None:
        """End the run with all the processes that it has started."""
        if self._guard:
            with suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        if self._process:
            self._process.communicate()
        self._guard = self._process = None


def trim_log(path: Path) -> None:
    """Cut a log that has grown too large down to its last lines. It keeps its inode, since its writer appends to it."""
    with suppress(FileNotFoundError):
        if path.stat().st_size > MAX_LOG_BYTES:
            path.write_bytes(_tail(path, MAX_LOG_BYTES // 2).partition(b"\n")[2])


def _tail(path: Path, size: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read()
    return b""
