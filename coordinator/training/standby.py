"""A program that runs one of KataGo's scripts as soon as its arguments are known, with its imports already done.

The imports take seconds. This program's one argument is the script's path. The script's arguments come later, as a line
of JSON on standard input. The trainer's Python runs this file, and may not have katafleet.
"""

import ast
import gc
import json
import logging
import os
import runpy
import sys
from pathlib import Path


def main(script: Path) -> None:
    gc.disable()  # KataGo's modules make a million objects, which take seconds to collect and to free
    sys.path[0] = str(script.parent)
    statements = ast.parse(script.read_bytes()).body
    imports: list[ast.stmt] = [it for it in statements if isinstance(it, (ast.Import, ast.ImportFrom))]
    exec(compile(ast.Module(imports, []), script, "exec"), {})
    sys.argv[1:] = json.loads(sys.stdin.readline())
    runpy.run_path(str(script), run_name="__main__")
    logging.shutdown()
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
