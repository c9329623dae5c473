"""Counts the cycles of a net's gfx942 kernels in the tests' emulator. It needs no GPU, and is a model, not a timing.

    python -m benchmarks.cdna_cycles b18c384nbt [--int8] [--only convolve] [--tile 1] [--set warps=4 waves=3]

Each line is one kind of launch: its uses, its tile, and for one program the cycles of the matrix units, the vector
units and shared memory. `rounds` is how often its programs fill the device's 304 units.
"""

import argparse
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
import triton

from katafleet import nn
from katafleet.nn.torch_backend.fusion import fuse
from katafleet.nn.torch_backend.launch import Launch, Workspace
from tests.nn.torch_backend import cases
from tests.nn.torch_backend.cdna.assembly import declared
from tests.nn.torch_backend.cdna.cycles import HERTZ, UNITS, cost_of
from tests.nn.torch_backend.compiling import for_emulator, with_full_boards

FRAME = 19
HEADINGS = (
    "uses kernel                    tile/warps     ms matrix vector shared conflicts barriers KiB loaded registers "
    "resident rounds"
)


def launches_of(net: nn.Net, boards: int, candidate: int, changes: dict[str, int]) -> list[Launch]:
    """Return the launches of the ops that have candidate tiles. The others do under a thousandth of the arithmetic."""
    space = Workspace(boards, FRAME, torch.device("cpu"), vendor="amd")
    launches = []
    for op in fuse(net, [FRAME], False, space.device, vendor="amd"):
        if tiles := op.candidates("amd"):
            tile = replace(tiles[min(candidate, len(tiles) - 1)], **changes)  # type: ignore[arg-type]
            launches.append(with_full_boards(op.launch(space, boards, tile)))
    return launches


def name_of(launch: Launch) -> str:
    given = launch.arguments
    sizes = f" {given['K']}>{given['N']} {given['TAPS_Y']}x{given['TAPS_X']}" if "N" in given else ""
    return f"{launch.kernel.fn.__name__}{sizes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", metavar="NET", choices=nn.ARCHITECTURES)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--int8", action="store_true", help="quantize every layer that can be")
    parser.add_argument("--only", default="", metavar="REGEX", help="count only the lines whose kernel matches")
    parser.add_argument("--tile", type=int, default=0, help="which of each op's candidate tiles")
    parser.add_argument("--set", nargs="*", default=[], metavar="FIELD=N", help="change the tiles")
    options = parser.parse_args()

    net = cases.in_int8(nn.random_net(options.net), 2) if options.int8 else nn.random_net(options.net)
    changes = {field: int(value) for field, value in (word.split("=") for word in options.set)}
    launches = [
        it for it in launches_of(net, options.batch, options.tile, changes) if re.search(options.only, name_of(it))
    ]
    uses, totals = Counter(launch.signature for launch in launches), np.zeros(3)
    print(f"{options.net}, {options.batch} boards, Triton {triton.__version__}\n{HEADINGS}")
    for signature, launch in {launch.signature: launch for launch in launches}.items():
        tile = launch.tile
        assert tile
        kernel = for_emulator(launch)
        if declared(kernel.assembly, "vgpr_spill_count"):
            print(f"{uses[signature]:4} {name_of(launch)} spills registers with {tile}, and is left out")
            continue
        cost = cost_of(kernel)
        cycles = np.array([cost.matrix, cost.overlapped, cost.serial]) * uses[signature] * launch.programs / UNITS
        totals += (milliseconds := 1e3 * cycles / HERTZ)
        registers = declared(kernel.assembly, "vgpr_count")
        print(
            f"{uses[signature]:4} {name_of(launch):22} {f'{tile.rows}x{tile.columns}x{tile.depth}/{tile.warps}':>13} "
            f"{milliseconds[2]:6.2f} {cost.matrix:6.0f} {cost.vector:6.0f} {cost.shared:6.0f} {cost.conflicts:9.2f} "
            f"{cost.barriers:8.0f} {cost.loaded_bytes / 1024:10.0f} {registers:9} {cost.resident:8} "
            f"{launch.programs / UNITS / max(cost.resident, 1):6.1f}",
            flush=True,
        )
    print(
        "ms: {:.2f} for the matrix units alone, {:.2f} if everything overlaps, {:.2f} if nothing does".format(*totals)
    )


if __name__ == "__main__":
    main()
