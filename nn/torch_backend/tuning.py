"""Chooses each op's tile by measurement. A tile may win only if its output matches the cautious tile's.

The cautious tiles are themselves checked, with the winners, by the evaluator's self-check against FP32.
"""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
import triton

from katafleet.common.paths import cache_dir
from katafleet.nn.backend import ProgramCache
from katafleet.nn.files import write_atomically
from katafleet.nn.torch_backend.launch import FusedOp, Launch, Tile, Workspace, require_compiled

log = logging.getLogger(__name__)

_FORMAT = 1
_SHARE_WORTH_TUNING = 0.01
_REPEATS = 16
# Tiles differ in the order of FP32 sums, and so by an FP16 ulp or two, each at most 0.001 of a value.
_TOLERANCE = 0.005


@dataclass(frozen=True)
class Device:
    """What tuning needs of a GPU."""

    name: str
    vendor: str
    compile_all: Callable[[Iterable[Launch]], dict[str, BaseException]]
    seconds_for: Callable[[Launch], float]
    is_busy: bool = False
    """True if another net is playing on the GPU."""


def choose_tiles(
    ops: Sequence[FusedOp], space: Workspace, device: Device, shared: ProgramCache | None = None
) -> list[Tile | None]:
    """Return a tile for each op, or None where the cautious one is best. Ops of one shape are tuned once.

    `space` must hold a full batch of valid inputs. The choice is cached, on disk and in `shared`, for all nets of this
    shape. Timings on a busy device are unreliable, so a choice made there is not shared.
    """
    shapes = [op.launch(space, space.boards, None).signature for op in ops]
    path = _cache_path(shapes, space, device)
    if (choice := _parse(_contents(path), shapes)) is None:
        if (choice := _parse(shared.get(path.stem) if shared else None, shapes)) is None:
            log.info("Tuning the kernels for this shape of net on %s. The result is kept for later runs.", device.name)
            choice = {shape: repr(tile) for shape, tile in _tune(ops, shapes, space, device).items()}
            if shared and not device.is_busy:
                shared.put(path.stem, _to_bytes(choice))
        try:
            write_atomically(path, _to_bytes(choice))
        except OSError as error:
            log.warning("Cannot keep the tuning in %s, so the next run will repeat it: %s", path.parent, error.strerror)
    return [
        next((tile for tile in op.candidates(device.vendor) if repr(tile) == choice[shape]), None)
        for op, shape in zip(ops, shapes, strict=True)
    ]


def _contents(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None


def _to_bytes(choice: dict[str, str]) -> bytes:
    return json.dumps({"format": _FORMAT, "tiles": choice}, indent=1).encode()


def _parse(data: bytes | None, shapes: Sequence[str]) -> dict[str, str] | None:
    with suppress(ValueError, LookupError, TypeError):
        names = json.loads(data or b"")["tiles"]
        return {shape: str(names[shape]) for shape in shapes}
    return None


def _tune(ops: Sequence[FusedOp], shapes: Sequence[str], space: Workspace, device: Device) -> dict[str, Tile | None]:
    examples = {shape: ops[shapes.index(shape)] for shape in shapes}
    cautious = {shape: op.launch(space, space.boards, None) for shape, op in examples.items()}
    require_compiled(device.compile_all(cautious.values()))
    for op in ops:
        op.launch(space, space.boards, None).run()
    seconds = {shape: device.seconds_for(launch) for shape, launch in cautious.items()}
    counts = Counter(shapes)
    total = sum(seconds[shape] for shape in shapes)
    candidates = {
        shape: {tile: op.launch(space, space.boards, tile) for tile in op.candidates(device.vendor)}
        for shape, op in examples.items()
        if counts[shape] * seconds[shape] >= _SHARE_WORTH_TUNING * total
    }
    failures = device.compile_all(launch for launches in candidates.values() for launch in launches.values())
    for signature, error in failures.items():
        log.debug("Cannot use %s: %s", signature, error)

    # Each op is tuned in the course of a forward pass, so that its inputs are real activations.
    winners: dict[str, Tile | None] = {}
    for op, shape in zip(ops, shapes, strict=True):
        if shape not in winners:
            usable = {tile: it for tile, it in candidates.get(shape, {}).items() if it.signature not in failures}
            winners[shape] = _fastest_correct_tile(op, usable, space, device) if usable else None
        op.launch(space, space.boards, None).run()
    return winners


def _fastest_correct_tile(op: FusedOp, candidates: dict[Tile, Launch], space: Workspace, device: Device) -> Tile | None:
    """Return the fastest candidate whose output is correct, or None for the cautious tile. Restores the workspace."""
    outputs = [space[buffer] for buffer in op.writes]
    before = [output.clone() for output in outputs]

    def restore() -> None:
        for output, saved in zip(outputs, before, strict=True):
            output.copy_(saved)

    def results_of(launch: Launch) -> list[torch.Tensor]:
        launch.run()
        results = [output.clone() for output in outputs]
        restore()
        return results

    def is_correct(launch: Launch) -> bool:
        """True if the output matches the cautious tile's and repeats bit for bit. A race may show only rarely."""
        results = results_of(launch)
        repeats = (all(map(torch.equal, results_of(launch), results)) for _ in range(_REPEATS))
        return all(map(_agree, results, expected)) and all(repeats)

    cautious = op.launch(space, space.boards, None)
    expected = results_of(cautious)
    seconds: dict[Tile | None, float] = {}
    for tile, launch in [(None, cautious), *candidates.items()]:
        if tile is None or is_correct(launch):
            seconds[tile] = device.seconds_for(launch)
            restore()
            log.debug("%7.1f us with %s", seconds[tile] * 1e6, launch.signature)
        else:
            log.warning("A tile computes wrong results on %s and is not used: %s", device.name, launch.signature)
    return min(seconds, key=seconds.__getitem__)


def _agree(result: torch.Tensor, expected: torch.Tensor) -> bool:
    """True if the worst element is within tolerance, since a race may corrupt only a few. NaN never agrees."""
    if result.dtype is torch.int8:  # the smallest difference can flip a rounding
        return bool((result.short() - expected).abs().max() <= 1)
    return bool((result - expected).abs().max() <= _TOLERANCE * expected.abs().max())


def _cache_path(shapes: Sequence[str], space: Workspace, device: Device) -> Path:
    sources = [path.read_text() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    key = json.dumps([_FORMAT, device.name, triton.__version__, space.layout, sorted(set(shapes)), sources])
    return cache_dir("tiles") / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
