"""`katafleet sync`"""

import json
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from katafleet.options import JsonOption

if TYPE_CHECKING:
    from storage.mirror import MirrorReport

SHUFFLER_MIN_ROWS = 250_000


def sync(
    store: Annotated[str, typer.Argument(metavar="STORE", help="A folder or s3://bucket/prefix.")],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder that KataGo's shuffler reads.")],
    watch: Annotated[bool, typer.Option("--watch", help="Go on copying new data until stopped.")] = False,
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.05, max=86_400, help="The pause between passes of --watch.")
    ] = 5.0,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Copy only this job's data.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Mirror a store's committed data to a folder, for a trainer."""
    from katafleet.api import mirroring

    if watch:
        with mirroring.mirror_of(store, folder, job) as mirror, suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            mirror.watch(interval, partial(_show, folder, as_json))
        return
    report = mirroring.sync(store, folder, job=job)
    _show(folder, as_json, report)
    if report.problems:
        raise typer.Exit(1)


def _show(folder: str, as_json: bool, report: "MirrorReport") -> None:
    for problem in report.problems:
        print(f"error: {problem}", file=sys.stderr)
    text = (
        f"copied {report.new_rows:,} rows of {report.new_games:,} games; "
        f"{folder} has {report.rows:,} rows of {report.games:,} games in {report.files:,} training files"
    )
    if report.rows < SHUFFLER_MIN_ROWS:
        text += f", {SHUFFLER_MIN_ROWS - report.rows:,} short of the shuffler's default -min-rows"
    print(json.dumps(asdict(report)) if as_json else text, flush=True)
