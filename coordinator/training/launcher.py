"""A program that runs one of KataGo's scripts unchanged, after doing the slow part of its start ahead of time.

If the script's arguments are not given, they come later, as a line of JSON on standard input. The trainer's Python runs
this file, and may not have katafleet.
"""

import argparse
import ast
import gc
import importlib
import json
import logging
import os
import runpy
import sys
from pathlib import Path


def _import_modules_of(script: Path) -> None:
    # KataGo's modules make a million objects, which each garbage collection would take a second to scan. The trainer
    # collects in every epoch, so they are frozen.
    gc.disable()
    statements = ast.parse(script.read_bytes()).body
    imports: list[ast.stmt] = [it for it in statements if isinstance(it, (ast.Import, ast.ImportFrom))]
    exec(compile(ast.Module(imports, []), script, "exec"), {})
    gc.freeze()
    gc.enable()


def _warm_up(model_kind: str, board_len: str, batch_size: str, precision: str) -> None:
    """Have the GPU's libraries load and choose their kernels, by a pass through a net that is then thrown away.

    That takes several seconds, which the trainer would otherwise spend in its first step, once its rows are there.
    """
    torch, kinds = importlib.import_module("torch"), importlib.import_module("katago.train.modelconfigs")
    config, side, rows = kinds.config_of_name[model_kind], int(board_len), int(batch_size)
    model = importlib.import_module("katago.train.model_pytorch").Model(config, side).cuda()
    spatial = torch.ones(rows, kinds.get_num_bin_input_features(config), side, side, device="cuda")
    global_features = torch.ones(rows, kinds.get_num_global_input_features(config), device="cuda")
    torch.backends.cudnn.benchmark = True  # as in the trainer, which then finds these choices made
    with torch.autocast("cuda", getattr(torch, precision), enabled=precision != "float32"):
        heads = model(spatial, global_features)
    torch.stack([output.float().sum() for head in heads for output in head]).sum().backward()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--warm-up", nargs=4, metavar=("KIND", "BOARD_LEN", "BATCH_SIZE", "PRECISION"))
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    sys.path[0] = str(options.script.parent)
    _import_modules_of(options.script)
    if options.warm_up:
        try:
            _warm_up(*options.warm_up)
        except Exception as error:  # a later KataGo's classes may differ, and the trainer works without this
            print(f"the first step will be slower, since the GPU could not be warmed up: {error!r}")
    sys.argv[1:] = options.arguments or json.loads(sys.stdin.readline())
    runpy.run_path(str(options.script), run_name="__main__")
    logging.shutdown()
    os._exit(0)  # freeing the modules would take another second


if __name__ == "__main__":
    main()
