"""`katafleet tune`"""

import functools
import json
from pathlib import Path
from typing import Annotated

import typer

from configs import DEFAULT_PRESET
from configs.errors import InputError
from katafleet.options import ConfigOption, JsonOption, SetOption


def tune(
    config: ConfigOption = DEFAULT_PRESET,
    overrides: SetOption = None,
    model: Annotated[Path | None, typer.Option(metavar="NET", help="A net of the shape that you will play.")] = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long to measure each candidate.")] = 10,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Also try MIGraphX's exhaustive tuning, which is slow to compile.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Time this device's back ends and settings, and save the fastest that passes the self-check for `auto`."""
    from configs import load_config
    from katafleet.tuning import as_tuned, bench_in_child, search_settings, tuning_report
    from nn import DEFAULT_ARCHITECTURE, random_net, read_net
    from nn.machine.devices import find_gpus
    from nn.machine.host import cpu_name
    from nn.machine.tuned import save_tuned

    settings = load_config(config, overrides or ()).evaluator
    gpu = next(iter(find_gpus()), None)
    if gpu and not model:
        raise InputError("the best settings for a GPU depend on the net: give --model, or make one with `model new`")
    net_name = (read_net(model) if model else random_net(DEFAULT_ARCHITECTURE)).name
    measure = functools.partial(bench_in_child, config=config, overrides=overrides or (), model=model, seconds=seconds)
    winner, trials = search_settings(gpu, settings, measure, exhaustive=exhaustive)
    device = gpu.name if gpu else cpu_name()
    saved = save_tuned(as_tuned(winner, device, net_name))
    if as_json:
        print(json.dumps(tuning_report(winner, trials, device, saved)))
    else:
        print(f"fastest on {device} with {net_name}: {winner}\nsaved for --backend auto in {saved}")
        if flags := " ".join(f"--set {override}" for override in winner.candidate.overrides()):
            print(f"other machines do not read that file, so give a fleet's job: {flags}")


def register(app: typer.Typer) -> None:
    app.command()(tune)
