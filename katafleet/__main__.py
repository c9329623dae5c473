"""Entry point of both `katafleet` and `python -m katafleet`."""

import sys
from pathlib import Path


def main() -> None:
    # Our packages have everyday names, so a `configs/` or `nn.py` in the user's folder must not come first.
    root = Path(__file__).resolve().parent.parent
    if Path.cwd() != root:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]

    from katafleet.cli import run_command_line

    run_command_line()


if __name__ == "__main__":
    main()
