"""`katafleet tune`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from katafleet.configs import DEFAULT_PRESET
from katafleet.options import ConfigOption, JsonOption, SetOption


def tune(
    config: ConfigOption = None,
    overrides: SetOption = None,
    model: Annotated[Path | None, typer.Option(metavar="NET", help="A net of the shape that you will play.")] = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long to measure each candidate.")] = 10,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Also try MIGraphX's exhaustive tuning, which is slow to compile.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Time this device's back ends and settings, and save the fastest valid choice for `--backend auto`."""
    from katafleet.tuning import tune_device

    tuning = tune_device(config or [DEFAULT_PRESET], overrides or (), model, seconds, exhaustive)
    print(json.dumps(tuning.report()) if as_json else tuning.text())
