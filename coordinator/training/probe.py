"""A program that the trainer's Python runs, to check a KataGo checkout. That Python may not have katafleet.

Its arguments are the checkout's `python` folder and the user's flags for the trainer. Its last line is JSON.
"""

import argparse
import importlib
import json
import runpy
import sys
from pathlib import Path
from typing import Any, NoReturn

_REQUIRED_FLAGS = ["-traindir", "", "-pos-len", "0", "-batch-size", "0"]


class _ParserFound(Exception):
    """Ends a script once it has imported its modules and declared its flags."""


def _parser_of(script: Path) -> argparse.ArgumentParser:
    def stop(parser: argparse.ArgumentParser, *arguments: Any) -> NoReturn:
        raise _ParserFound(parser)

    parse = argparse.ArgumentParser.parse_args
    setattr(argparse.ArgumentParser, parse.__name__, stop)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except _ParserFound as found:
        parser: argparse.ArgumentParser = found.args[0]
        return parser
    finally:
        setattr(argparse.ArgumentParser, parse.__name__, parse)
    sys.exit(f"{script} takes no flags")


def main(folder: Path, flags: list[str]) -> None:
    sys.path[0] = str(folder)
    _, _, trainer = (_parser_of(folder / name) for name in ("shuffle.py", "export_model_pytorch.py", "train.py"))
    trainer.usage, trainer.prog = argparse.SUPPRESS, "train.py"
    without, given = (vars(trainer.parse_args([*_REQUIRED_FLAGS, *more])) for more in ([], flags))
    found = {
        "given": {f"-{name.replace('_', '-')}": value for name, value in given.items() if value != without[name]},
        "model_kinds": list(importlib.import_module("katago.train.modelconfigs").config_of_name),
        "global_targets": getattr(
            importlib.import_module("katago.train.data_processing_pytorch"), "GLOBAL_TARGETS_NC_CHANNELS", 0
        ),
        "has_gpu": importlib.import_module("torch").cuda.is_available(),
    }
    print(f"\n{json.dumps(found, default=str)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
