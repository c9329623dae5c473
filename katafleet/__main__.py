"""Entry point of both `katafleet` and `python -m katafleet`."""

# Until the user's folder is off the import path, import only modules that Python has already loaded.
import os
import sys


def main(module: str = "katafleet.cli", function: str = "run_command_line") -> None:
    """Prepare this process for a quick start and a clean exit, and call `module.function`."""
    _restart_if_ascii()
    _leave_out_current_folder()
    from katafleet.ending import clean_ending

    with clean_ending():
        from importlib import import_module

        from katafleet.common.starting import start_quickly

        start_quickly()
        getattr(import_module(module), function)()


def _restart_if_ascii() -> None:
    """Start again in Python's UTF-8 mode if the locale is ASCII, so that arguments and paths can hold any name."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})


def _leave_out_current_folder() -> None:
    """Remove the current folder from the import path, so that a user's `ray.py` or `random.py` shadows no library."""
    real = os.path.realpath
    try:
        here = real(os.curdir)
    except FileNotFoundError:
        sys.exit("error: the current folder has been deleted: change to another")
    root = real(f"{__file__}/../..")
    sys.path[:] = [entry for entry in sys.path if real(entry) == root or real(entry) != here]


if __name__ == "__main__":
    main()
