"""Compiles in a child process: MIGraphX reads its variables only once, and a crash must not end the games in play."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from katafleet.common.children import exit_with_parent, python_command
from katafleet.common.errors import KatafleetError
from katafleet.nn.migraphx_backend.hip import load_hip
from katafleet.nn.migraphx_backend.library import load_migraphx
from katafleet.nn.migraphx_backend.program import Program

GRAPH_FILE = "graph.onnx"


def program_file(folder: Path, bucket: int) -> Path:
    return folder / f"{bucket}.mxr"


def compile_in_child(
    folder: Path, buckets: Sequence[int], target: str, exhaustive: bool, variables: Mapping[str, str]
) -> None:
    """Compile the folder's `GRAPH_FILE` into a `program_file` for each bucket, in a child process."""
    command = python_command(__name__, "child_main", str(folder), target, str(int(exhaustive)), *map(str, buckets))
    lifeline, held = os.pipe()
    try:
        environment = {**os.environ, **variables}
        child = subprocess.run(command, stdin=lifeline, capture_output=True, env=environment, check=False)
    finally:
        os.close(lifeline)
        os.close(held)
    if child.returncode:
        message = " / ".join(child.stderr.decode(errors="replace").strip().splitlines()[-3:])[-600:]
        ended = f"signal {-child.returncode}" if child.returncode < 0 else f"status {child.returncode}"
        raise KatafleetError(f"MIGraphX could not compile the net ({ended}): {message}. Try --backend torch")


def compile_here(folder: Path, buckets: Sequence[int], target: str, exhaustive: bool) -> None:
    """Do the work of `compile_in_child` in this process."""
    if target == "gpu":
        load_hip().use_first_device()
    graph = (folder / GRAPH_FILE).read_bytes()
    for bucket in buckets:
        program = Program.parse(load_migraphx(), graph, bucket)
        try:
            program.compile(target, exhaustive=exhaustive)
            program.save(program_file(folder, bucket))
        finally:
            program.close()


def child_main(folder: str, target: str, exhaustive: str, *buckets: str) -> None:
    exit_with_parent()
    os.nice(5)
    try:
        compile_here(Path(folder), [int(bucket) for bucket in buckets], target, exhaustive == "1")
    except KatafleetError as error:
        sys.exit(str(error))
