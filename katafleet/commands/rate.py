"""`katafleet rate`"""

import dataclasses
import json
from typing import Annotated

import typer

from katafleet.common.errors import InputError
from katafleet.options import JsonOption


def rate(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE...", help="A store, or a folder or file of SGF records.")
    ] = None,
    store: Annotated[str | None, typer.Option("--store", metavar="STORE", help="The same as a SOURCE.")] = None,
    job: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this match, or this job's gates and rating matches.")
    ] = None,
    prior_games: Annotated[
        float, typer.Option(metavar="N", help="The prior: give each player this many drawn games against Elo 0.")
    ] = 2.0,
    black_advantage: Annotated[
        bool, typer.Option("--black-advantage", help="Also estimate Black's advantage in Elo.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Compute Elo ratings with error bars, from a store's matches or from SGF records."""
    from katafleet.coordinator.ratings.table import rate_players

    if not (places := [*(sources or ()), *filter(None, [store])]):
        raise InputError("say what to rate: a store, or a folder or file of SGF records")
    ratings = rate_players(places, job, prior_games, black_advantage)
    print(json.dumps(dataclasses.asdict(ratings), indent=2) if as_json else ratings.text())
