"""`katafleet data list|stats|retract|restore|prune`"""

import json
from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

import katafleet
from katafleet.common.tables import plain_table, time_text
from katafleet.options import JsonOption

FILES_SHOWN = 1000
NAMES_SHOWN = 10
HASH_DIGITS = 12
_KINDS = {
    "data": "training data",
    "match_records": "records of matches",
    "ended_jobs": "commits of ended jobs",
    "nets": "nets",
    "other": "open jobs and the rest",
}


class Group(StrEnum):
    net = "net"
    node = "node"
    job = "job"
    config = "config"


Store = Annotated[str, typer.Argument(metavar="STORE", help="A folder or s3://bucket/prefix.")]
Job = Annotated[str | None, typer.Option(metavar="NAME", help="Only this job's data.")]
Net = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Only games that this net searched: its name, or 8 or more digits of its hash."),
]
Node = Annotated[str | None, typer.Option(metavar="NAME", help="Only games that this node searched.")]
Device = Annotated[
    str | None,
    typer.Option(metavar="GPU", help="Only this GPU: its number on its node, or a word of its name, such as MI300X."),
]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Only data committed since this time or age, such as 2026-03-01T14:00 or 36h."),
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only data committed before this time or age.")]
Yes = Annotated[bool, typer.Option("--yes", help="Make the change. Without this, only show what would change.")]


def list_files(
    store: Store,
    job: Job = None,
    net: Net = None,
    node: Node = None,
    device: Device = None,
    since: Since = None,
    until: Until = None,
    as_json: JsonOption = False,
) -> None:
    """List training files, with the node, device, back end and precision that made each."""
    entries = katafleet.list_data(store, job=job, net=net, node=node, device=device, since=since, until=until)
    if as_json:
        print(json.dumps(entries, default=asdict))
        return
    headings = ("TIME", "NODE", "GPU", "DEVICE", "BACKEND", "PRECISION", "NET HASH", "GAMES", "ROWS", "FILE", "")
    rows = (
        (
            *(time_text(it.time), it.node, it.gpu or "-", it.device or "-", it.backend or "-", it.precision or "-"),
            it.net_sha256[:HASH_DIGITS] or "-",
            *(
                f"{it.games:,}",
                f"{it.rows:,}",
                it.file or it.records,
                "retracted" if it.retracted else "pruned" if it.pruned else "",
            ),
        )
        for it in entries[-FILES_SHOWN:]
    )
    print(plain_table(headings, rows))
    print(
        f"{len(entries):,} files with {sum(it.games for it in entries):,} games and "
        f"{sum(it.rows for it in entries):,} rows; {sum(it.retracted for it in entries):,} files are retracted"
        + (f" and {pruned:,} are pruned" if (pruned := sum(it.pruned for it in entries)) else "")
        + (f". These are the newest {FILES_SHOWN:,}, and --json lists all" if len(entries) > FILES_SHOWN else "")
    )


def stats(
    store: Store,
    job: Job = None,
    net: Net = None,
    node: Node = None,
    device: Device = None,
    since: Since = None,
    until: Until = None,
    by: Annotated[
        list[Group] | None, typer.Option(help="Show a table for each of these. Default: net and node.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a store's or a mirror's statistics, and flag any node whose games differ from its peers'."""
    found = katafleet.data_stats(store, job=job, net=net, node=node, device=device, since=since, until=until)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return
    tables = {kind.upper(): getattr(found, f"{kind}s") for kind in by or (Group.net, Group.node)}
    tables[next(reversed(tables))].append(found.total)
    print(*(_stats_table(kind, groups) for kind, groups in tables.items()), sep="\n\n")


def retract(
    store: Store,
    job: Job = None,
    net: Net = None,
    node: Node = None,
    device: Device = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Remove games from the training data, the live games and the totals, and from every mirror at its next `sync`."""
    change = katafleet.retract(store, yes=yes, job=job, net=net, node=node, device=device, since=since, until=until)
    last_line = (
        "live games that match are played anew, and each mirror follows at its next `sync`"
        if yes
        else "nothing is changed: add --yes to do it"
    )
    _show_change(change, as_json, "retracted" if yes else "would retract", last_line)


def restore(
    store: Store,
    job: Job = None,
    net: Net = None,
    node: Node = None,
    device: Device = None,
    since: Since = None,
    until: Until = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Ignored. Accepted so that the options of `retract` can be reused.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Put retracted files back in the training data."""
    change = katafleet.restore(store, job=job, net=net, node=node, device=device, since=since, until=until)
    _show_change(change, as_json, "restored", "each mirror gets them at its next `sync`")


def prune(
    store: Store,
    job: Job = None,
    net: Net = None,
    node: Node = None,
    device: Device = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Delete the selected data and unused nets for good, and archive ended jobs. Totals and ratings stay."""
    report = katafleet.prune(store, yes=yes, job=job, net=net, node=node, device=device, since=since, until=until)
    if as_json:
        print(json.dumps(asdict(report), indent=2))
        return
    rows = (
        (_KINDS[kind], f"{it.stored_bytes / 1e6:,.2f}", f"{it.freed_bytes / 1e6:,.2f}", f"{it.freed_files:,}")
        for kind, it in report.kinds.items()
    )
    print(plain_table(("KIND", "MB STORED", "MB FREED" if yes else "MB TO FREE", "FILES"), rows))
    deleted, archived = ("deleted", "archived") if yes else ("would delete", "archive")
    print(
        f"{deleted} {report.rows:,} rows of {report.games:,} games and {len(report.nets):,} nets, "
        f"and {archived} {len(report.jobs):,} ended jobs"
    )
    if (job, net, node, device, since, until) == (None,) * 6:
        print("games are deleted only if an option selects them, such as --until 30d or --job NAME")
    print("mirrors keep what they have" if yes else "nothing is changed: add --yes to do it, which cannot be undone")


def _show_change(change: "katafleet.DataChange", as_json: bool, verb: str, last_line: str) -> None:
    if as_json:
        print(json.dumps(asdict(change), indent=2))
        return
    print(f"{verb} {change.files:,} files with {change.games:,} games and {change.rows:,} rows")
    if change.first_time and change.last_time:
        print(f"committed from {time_text(change.first_time)} to {time_text(change.last_time)}")
        rows = []
        for kind, counts in {"job": change.jobs, "net": change.nets, "node": change.nodes}.items():
            named = [(kind, name, f"{games:,}") for name, games in counts.items()]
            rows += named[:NAMES_SHOWN] + [(kind, f"and {len(named) - NAMES_SHOWN:,} more", "")] * bool(
                named[NAMES_SHOWN:]
            )
        print(plain_table(("OF", "NAME", "GAMES"), rows))
    if change.unchanged_files:
        print(f"{change.unchanged_files:,} more files are selected, and need no change")
    print(last_line)


def _stats_table(kind: str, groups: list["katafleet.GroupStats"]) -> str:
    def number(value: float | None, digits: int) -> str:
        return "-" if value is None else f"{value:,.{digits}f}"

    headings = (kind, "GAMES", "ROWS", "MOVES", "BLACK", "WHITE", "DRAW", "UNSCORED", "KOMI", "ENTROPY", "GPU-HOURS")
    rows, names = [], Counter(it.name for it in groups)
    for it in groups:
        name = f"{it.name} ({it.sha256[:HASH_DIGITS]})" if it.sha256 and names[it.name] > 1 else it.name
        results = it.results
        counts = results["black"], results["white"], results["draw"], results["no_result"] + results["move_limit"]
        notes = [f"DIFFERS from its peers: {', '.join(it.differs)}"] * bool(it.differs)
        notes += [f"{it.retracted_games:,} more games are retracted"] * bool(it.retracted_games)
        notes += [f"{it.pruned_games:,} of the games are pruned"] * bool(it.pruned_games)
        rows.append(
            (
                *(name, f"{it.games:,}", f"{it.rows:,}", number(it.moves, 1)),
                *(f"{count / sum(counts):.1%}" if any(counts) else "-" for count in counts),
                *(number(it.komi, 2), number(it.policy_entropy, 3), number(it.gpu_hours, 3)),
                *(number(it.rows_per_gpu_hour, 0), "; ".join(notes)),
            )
        )
    return plain_table((*headings, "ROWS/GPU-HOUR", ""), rows)


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        no_args_is_help=True, help="List, summarise, retract, restore and prune a store's training data."
    )
    group.command("list")(list_files)
    for command in (stats, retract, restore, prune):
        group.command()(command)
    app.add_typer(group, name="data")
