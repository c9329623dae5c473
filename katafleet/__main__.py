"""Entry point of both `katafleet` and `python -m katafleet`."""

# Only modules that Python has already loaded, until the user's folder is off the import path.
import os
import sys


def main() -> None:
    _leave_out_current_folder()
    from katafleet.ending import clean_ending

    with clean_ending():
        from katafleet.starting import start_quickly

        start_quickly()
        from katafleet.cli import run_command_line

        run_command_line()


def _leave_out_current_folder() -> None:
    """Our packages have everyday names, so a `configs/` or `nn.py` in the user's folder must not hide them."""
    real = os.path.realpath
    try:
        here = real(os.curdir)
    except FileNotFoundError:
        sys.exit("error: the current folder has been deleted: change to another")
    root = real(f"{__file__}/../..")
    sys.path[:] = [entry for entry in sys.path if real(entry) == root or real(entry) != here]


if __name__ == "__main__":
    main()
