"""Exits the process with no traceback, crash or delay, even while a library is loading or compiling."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn


@contextlib.contextmanager
def clean_ending() -> Iterator[None]:
    """Make Ctrl-C during the block end the process at once, with no traceback.

    A command can still catch `KeyboardInterrupt`, or install a handler of its own.
    """
    interrupted = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is KeyboardInterrupt:  # raised in a callback, as from LLVM, where Python would ignore it
            _die_of_interrupt()
        sys.__unraisablehook__(unraisable)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell script's background job ignores SIGINT
        signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = report_unraisable
    try:
        yield
    except BaseException as error:
        # A library that is interrupted while it loads or compiles may raise any error in its place.
        if interrupted and not (isinstance(error, SystemExit) and not error.code):
            _die_of_interrupt()
        if isinstance(error, SystemExit) and isinstance(error.code, int) and threading.active_count() > 1:
            # Python's own exit would free LLVM under a thread that is still compiling, and abort.
            _flush()
            os._exit(error.code)
        raise
    finally:
        # Python's garbage collections at exit skip frozen objects. With torch and Numba loaded, that saves a second.
        gc.freeze()


def _die_of_interrupt() -> NoReturn:
    """Exit by raising SIGINT, so that a calling shell loop stops too."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(OSError, RuntimeError):
        print("interrupted", file=sys.stderr)
    _flush()
    signal.raise_signal(signal.SIGINT)
    os._exit(128 + signal.SIGINT)  # a container's PID 1 survives that signal


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError, RuntimeError):
            stream.flush()
