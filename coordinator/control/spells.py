"""Logs the start and the end of each spell in which a node is slow or silent, and each recovery from a failure."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from katafleet.coordinator.dashboard.overview import NodeOverview
from katafleet.coordinator.dashboard.wording import device_name, duration
from katafleet.coordinator.events import about
from katafleet.coordinator.history.reading import NOTABLE_SECONDS

log = logging.getLogger(__name__)

_State = Literal["slow", "silent"]
_RECOVERED = {"slow": "is at full speed again", "silent": "answers again"}


@dataclass
class _Spell:
    began: float
    seen_at: float
    pace: float
    reason: str
    """`pace` and `reason` are of the spell's worst moment."""
    is_logged: bool = False


class Spells:
    """Follows the nodes' troubles. A spell outlasts a short break, so that a node at the threshold logs only one."""

    def __init__(self) -> None:
        self._spells: dict[tuple[str, _State], _Spell] = {}
        self._recovered: set[tuple[str, float]] = set()
        """The node and the time of each recent failure whose device plays again."""

    def observe(self, nodes: Sequence[NodeOverview], now: float) -> None:
        for node in nodes:
            for state, sign in _signs(node, now):
                spell = self._spells.setdefault((node.name, state), sign)
                spell.seen_at = now
                if sign.pace < spell.pace:
                    spell.pace, spell.reason = sign.pace, sign.reason
                if not spell.is_logged and (state == "silent" or now - spell.began >= NOTABLE_SECONDS):
                    spell.is_logged = True
                    log.warning(
                        "%s is %s: %s", node.name, state, spell.reason, extra=about(state, node.name, spell.began)
                    )
        playing = {node.name for node in nodes if node.playing}
        for (name, state), spell in list(self._spells.items()):
            if now - spell.seen_at > (NOTABLE_SECONDS if spell.is_logged else 0):
                self._end(name, state, "" if name in playing else "it stopped playing")
        self._log_recoveries(nodes, now)

    def close(self) -> None:
        for name, state in list(self._spells):
            self._end(name, state, "the coordinator stopped")

    def _end(self, name: str, state: _State, cut_short_by: str) -> None:
        spell = self._spells.pop((name, state))
        if spell.is_logged:
            seconds = spell.seen_at - spell.began
            length = f"{state} for {duration(seconds)}"
            what = f"was {length}, until {cut_short_by}" if cut_short_by else f"{_RECOVERED[state]}. It was {length}"
            fields = about(state if cut_short_by else "recovery", name, spell.seen_at, round(seconds))
            log.info("%s %s: %s", name, what, spell.reason, extra=fields)

    def _log_recoveries(self, nodes: Sequence[NodeOverview], now: float) -> None:
        self._recovered &= {(node.name, failure.time) for node in nodes for failure in node.failures}
        for node in nodes:
            playing = {worker.gpu for worker in node.workers if worker.phase == "playing"}
            for gpu, time in {failure.gpu: failure.time for failure in node.failures}.items():
                if gpu in playing and (node.name, time) not in self._recovered:
                    self._recovered.add((node.name, time))
                    text = f"{node.name} {device_name(gpu)} is playing again, {duration(now - time)} after it failed"
                    log.info("%s", text, extra=about("recovery", node.name, seconds=round(now - time)))


def _signs(node: NodeOverview, now: float) -> Iterator[tuple[_State, _Spell]]:
    """Yield each of the node's present troubles, as a spell that has just begun."""
    if slow := [worker for worker in node.workers if worker.slow]:
        worst = min(slow, key=lambda worker: worker.pace or 0)
        which = device_name(worst.gpu) + (f", the slowest of {len(slow)}," if len(slow) > 1 else "")
        yield "slow", _Spell(now, now, worst.pace or 0, f"{which} at {worst.pace or 0:.0%} ({worst.reason})")
    if silent := [worker for worker in node.workers if worker.phase == "silent"]:
        began = now - max(worker.silent_seconds for worker in silent)
        yield "silent", _Spell(began, now, 0, f"no report from {', '.join(device_name(it.gpu) for it in silent)}")
    elif node.unheard_workers:
        yield "silent", _Spell(now, now, 0, "a new worker has never reported")
