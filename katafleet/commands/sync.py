"""`katafleet sync`"""

import json
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from katafleet.api.arguments import JOIN_ROWS
from katafleet.common.logs import stamp_stderr
from katafleet.options import JsonOption

if TYPE_CHECKING:
    from katafleet.storage.mirror.report import MirrorReport

SHUFFLER_MIN_ROWS = 250_000
INTERVAL = 5.0
JOINING_INTERVAL = 30.0
"""The default pause is longer when joining, since each pass with new rows rewrites the newest joined file."""


def sync(
    store: Annotated[str, typer.Argument(metavar="STORE", help="A folder or s3://bucket/prefix.")],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder that KataGo's shuffler reads.")],
    watch: Annotated[bool, typer.Option("--watch", help="Keep copying new data until stopped.")] = False,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0.05,
            max=86_400,
            help=f"The pause between passes of --watch. Default: {INTERVAL:g}, or {JOINING_INTERVAL:g} when joining.",
        ),
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Copy only this job's data.")] = None,
    matches: Annotated[
        bool, typer.Option("--matches", help="With --job, also copy the records of its gates and rating matches.")
    ] = False,
    join: Annotated[bool, typer.Option("--join", help="Join small files into large ones. DIR remembers this.")] = False,
    join_rows: Annotated[
        int | None, typer.Option(metavar="N", help=f"Join into files of this many rows. Default: {JOIN_ROWS}.")
    ] = None,
    keep_rows: Annotated[
        int | None, typer.Option(metavar="N", help="Keep only the files with the newest N rows. DIR remembers this.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Mirror a store's committed data to a folder, for a trainer."""
    from katafleet.api import mirroring

    joining = join if join_rows is None else join_rows
    if watch:
        stamp_stderr()
        opened = mirroring.arranged_mirror(store, folder, job, matches, joining, keep_rows)
        with opened as mirror, suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            mirror.watch(interval or INTERVAL, partial(_show, folder, as_json), interval or JOINING_INTERVAL)
        return
    report = mirroring.sync(store, folder, job=job, matches=matches, join=joining, keep_rows=keep_rows)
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
    if report.dropped_rows:
        text += f". Older rows are left out: give the shuffler -add-to-data-rows {report.dropped_rows}"
    print(json.dumps(asdict(report)) if as_json else text, flush=True)
