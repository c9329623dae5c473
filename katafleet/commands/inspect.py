"""`katafleet inspect`"""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from katafleet.common.errors import InputError
from katafleet.options import BackendOption, SetOption

log = logging.getLogger(__name__)


def inspect(
    positions: Annotated[Path, typer.Argument(metavar="POSITIONS.jsonl", help="One position a line; - for stdin.")],
    model: Annotated[Path | None, typer.Option(metavar="NET", help="Add this net's evaluation.")] = None,
    backend: BackendOption = "auto",
    config: Annotated[
        list[str] | None, typer.Option(metavar="CFG", help="A KataGo .cfg file or a preset's name. May be repeated.")
    ] = None,
    overrides: SetOption = None,
    visits: Annotated[int | None, typer.Option(min=1, max=1_000_000, help="Add a search of this many visits.")] = None,
) -> None:
    """Print each position's board state, features, and optionally evaluation and search, as a JSON line."""
    from katafleet.configs import load_config, parse_config
    from katafleet.nn import check_backend_name, choose_backend, read_net

    check_backend_name(backend)
    if visits and not model:
        raise InputError("--visits needs a net to search with: add --model NET")
    settings = (
        load_config(config, overrides or (), kind=None) if config else parse_config("", overrides=overrides or ())
    )
    if any(search != settings.search for search in settings.searches):
        raise InputError("this config's bots search in different ways, and inspect has one: remove their own keys")
    net = read_net(model) if model else None

    from katafleet.worker.inspection import evaluation
    from katafleet.worker.inspection.queries import read_queries
    from katafleet.worker.jit import announce_compiling

    announce_compiling("dispatch" if net else "go")
    queries = read_queries(positions)
    if net:
        choice = choose_backend(backend, settings.evaluator)
        log.info(f"back end: {choice.name} on {choice.device} ({choice.reason})")
        lines = evaluation.evaluate_positions(queries, settings, net, choice, visits)
    else:
        if backend != "auto":
            log.warning("--backend has no effect without --model")
        lines = evaluation.describe_positions(queries, settings)
    for line in lines:
        print(json.dumps(line, separators=(",", ":")))
