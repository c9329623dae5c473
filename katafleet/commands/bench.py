"""`katafleet bench`"""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from katafleet.configs import DEFAULT_PRESET
from katafleet.configs.presets import MIDDLE_GAME
from katafleet.options import BackendOption, ConfigOption, JsonOption, SetOption

log = logging.getLogger(__name__)

A_DAY = 86_400


def bench(
    config: ConfigOption = None,
    overrides: SetOption = None,
    model: Annotated[Path | None, typer.Option(metavar="NET", help="A net file. Default: a tiny random net.")] = None,
    backend: BackendOption = "auto",
    seconds: Annotated[float, typer.Option(min=0.1, max=A_DAY, help="How long to measure, after the warm-up.")] = 20,
    warm_up: Annotated[
        float | None,
        typer.Option(min=0, max=A_DAY, help="Warm-up seconds to discard. Default: until the games are set up."),
    ] = None,
    versus: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE,...", help="Also measure with these keys changed, alternating. May be repeated."
        ),
    ] = None,
    as_json: JsonOption = False,
    middle_game: Annotated[
        bool, typer.Option("--middle-game", help="Start the games from middle games, played out by the net's policy.")
    ] = False,
) -> None:
    """Measure the speed of real selfplay on this machine's device, with no Ray and no store."""
    from katafleet.configs import load_config, split_overrides
    from katafleet.nn import DEFAULT_ARCHITECTURE, choose_backend, random_net, read_net

    overrides = [*(MIDDLE_GAME if middle_game else ()), *(overrides or ())]
    files = config or [DEFAULT_PRESET]
    configs = {(base := " with ".join(files)): load_config(files, overrides)}
    configs |= {changes: load_config(files, [*overrides, *split_overrides(changes)]) for changes in versus or ()}
    configs[base].log_notices()
    choices = {label: choose_backend(backend, settings.evaluator) for label, settings in configs.items()}
    log.info(f"back end: {choices[base].name} on {choices[base].device} ({choices[base].reason})")
    if not model:
        log.info("no --model given: measuring a tiny random net")
    net = read_net(model) if model else random_net(DEFAULT_ARCHITECTURE, 0)

    from katafleet.worker.engine.benchmark import Arm, format_report, run_benchmark

    arms = [Arm(label, configs[label], choices[label]) for label in configs]
    report = run_benchmark(arms, net, seconds, warm_up)
    print(json.dumps(report) if as_json else format_report(report))
