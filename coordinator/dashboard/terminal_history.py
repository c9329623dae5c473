"""Shows a span of the fleet's history, and its events, as plain text."""

from collections.abc import Iterator, Sequence

from katafleet.common.logs import stamped
from katafleet.common.tables import plain_line, plain_table, time_text
from katafleet.coordinator.dashboard.wording import device_name, duration, percent
from katafleet.coordinator.history.pages import by_importance
from katafleet.coordinator.history.records import History, Series
from katafleet.coordinator.status import Event

STEPS = 24
_EVENTS = 20
_SIGNS = {"failed": "F", "silent": "?", "slow": "S"}


def show_history(history: History, of_one_node: bool) -> None:
    print(f"From {time_text(history.since)} to {time_text(history.until)}", *history.notices, sep="\n")
    if not history.nodes:
        print("No node is recorded in that time.")
        return
    parts = _of_node(history, history.nodes[0]) if of_one_node else _of_fleet(history)
    events = by_importance(history.nodes[0].events if of_one_node else history.events)[:_EVENTS]
    lines = "\n".join(map(log_line, sorted(events, key=lambda event: event.time)))
    for part in filter(None, [*parts, lines]):
        print(f"\n{part}")


def log_line(event: Event) -> str:
    text = ("" if event.level == "info" else f"{event.level}: ") + event.text
    return stamped("\n".join(map(plain_line, text.split("\n"))), event.time)


def _of_fleet(history: History) -> Iterator[str]:
    yield _summaries(history.nodes, [node.name for node in history.nodes], history)
    more = f"{history.unlisted_nodes:,} nodes with less trouble are not listed. " if history.unlisted_nodes else ""
    yield f"{more}--node NAME shows one node's speeds, devices and events."


def _of_node(history: History, node: Series) -> Iterator[str]:
    yield _summaries([node, *node.devices], [node.name, *(device_name(it.name) for it in node.devices)], history)
    columns = node.evals_per_s, node.peers_evals_per_s, node.pace, node.limit, node.celsius, node.trouble
    rows = [
        (time_text(time), _whole(evals), _whole(peers), percent(pace), limit or "-", _whole(celsius), trouble or "")
        for time, evals, peers, pace, limit, celsius, trouble in zip(history.times, *columns, strict=True)
        if evals is not None
    ]
    yield plain_table(["FROM", "EVALS/S", "PEERS", "PACE", "LIMIT", "CELSIUS", "TROUBLE"], rows)


def _summaries(series: Sequence[Series], names: Sequence[str], history: History) -> str:
    rows = []
    for name, it in zip(names, series, strict=True):
        steps = zip(it.evals_per_s, it.trouble, strict=True)
        strip = "".join(_SIGNS[trouble] if trouble else " " if evals is None else "." for evals, trouble in steps)
        figures = _whole(it.summary.evals_per_s), percent(it.summary.pace), it.summary.limit or "-"
        rows.append((name, *figures, f"|{strip}|", ", ".join(_faults(it))))
    legend = (
        f"A step is {duration(history.step_seconds)} from {time_text(history.times[0])}: S slow, ? silent, F failed."
    )
    return f"{plain_table(['NODE', 'EVALS/S', 'PACE', 'LIMIT', 'STEPS', 'FAULTS'], rows)}\n{legend}"


def _faults(series: Series) -> Iterator[str]:
    summary = series.summary
    spans = {"slow": summary.slow_seconds, "silent": summary.silent_seconds, "throttled": summary.throttled_seconds}
    yield from (f"{state} for {duration(seconds)}" for state, seconds in spans.items() if seconds)
    counts = {
        "failure": summary.failures,
        "uncorrectable ECC error": summary.uncorrected_errors,
        "corrected ECC error": summary.corrected_errors,
    }
    yield from (f"{count:,} {what}{'s' * (count > 1)}" for what, count in counts.items() if count)


def _whole(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"
