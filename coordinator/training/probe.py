"""A program that the trainer's Python runs, to check a KataGo checkout. That Python may not have katafleet.

Its arguments are the checkout's `python` folder, the kind of net or an empty text, and the user's flags for the
trainer. Its last line is JSON.
"""

import argparse
import difflib
import gc
import importlib
import json
import os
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


def _nearest_kind(kind: str) -> str | None:
    """Return the kind if KataGo knows it, or else a similar one, if there is any."""
    kinds = importlib.import_module("katago.train.modelconfigs").config_of_name
    if kind in kinds or not kind:
        return kind
    # There are nearly a million, and comparing with all would take a minute.
    similar = difflib.get_close_matches(kind, [it for it in kinds if it.count("-") <= min(2, kind.count("-"))], n=1)
    return next(iter(similar), None)


def main(folder: Path, kind: str, flags: list[str]) -> None:
    gc.disable()  # collecting would double the time that those kinds take to import
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # the Muon optimizer would import torch's compiler
    sys.path[0] = str(folder)
    _, _, trainer = (_parser_of(folder / name) for name in ("shuffle.py", "export_model_pytorch.py", "train.py"))
    trainer.usage, trainer.prog = argparse.SUPPRESS, "train.py"
    without, given = (vars(trainer.parse_args([*_REQUIRED_FLAGS, *more])) for more in ([], flags))
    found = {
        "given": {f"-{name.replace('_', '-')}": value for name, value in given.items() if value != without[name]},
        "nearest_kind": _nearest_kind(kind),
        "global_targets": getattr(
            importlib.import_module("katago.train.data_processing_pytorch"), "GLOBAL_TARGETS_NC_CHANNELS", 0
        ),
        "has_gpu": importlib.import_module("torch").cuda.is_available(),
    }
    print(f"\n{json.dumps(found, default=str)}", flush=True)
    os._exit(0)  # and freeing them would take another second


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
