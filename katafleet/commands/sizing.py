"""`katafleet sizing`"""

from typing import Annotated

import typer

from katafleet import configs
from katafleet.common.errors import InputError
from katafleet.options import SetOption

EVALS_PER_S = 8_700
"""As reported for b18c384nbt with MIGraphX on an MI325X, in KataGo's pull request 1235."""
FLEETS = (8, 256, 4096)
MAX_GPUS = 1_000_000


def sizing(
    config: Annotated[
        list[str] | None, typer.Option(metavar="CFG", help="A KataGo .cfg file, or a preset's name. Default: mi300x.")
    ] = None,
    overrides: SetOption = None,
    evals: Annotated[float, typer.Option(metavar="N", help="Evaluations a second on one GPU.")] = EVALS_PER_S,
    gpus: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", min=1, max=MAX_GPUS, help="A fleet's size. May be repeated. Default: 8, 256 and 4096."
        ),
    ] = None,
) -> None:
    """Calculate the cores, memory, storage and requests that a fleet needs."""
    from katafleet.coordinator.sizing import needs, table

    if not 0 < evals < 1e12:
        raise InputError(f"--evals is {evals:g}: give the evals/s that `katafleet bench` measures on one GPU")
    loaded = configs.load_config(config or "mi300x", overrides or ())
    print(table({f"{count:,}": needs(loaded, count, evals) for count in gpus or FLEETS}))
