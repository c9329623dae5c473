"""`--gate`: lets a new net play selfplay only after it has passed a match against the net in play."""

import logging

from katafleet.configs import parse_config
from katafleet.coordinator.matches.children import Children
from katafleet.coordinator.matches.specs import child_spec
from katafleet.coordinator.nets.feed import NewNet, wants_fp16
from katafleet.coordinator.reporting.matches import gate_status
from katafleet.storage import (
    BotNet,
    DamagedObject,
    Job,
    JobSummary,
    MatchSpec,
    NetRef,
    Store,
    announce_last_good,
    current_net,
    read_net_file,
    withdrawal_of,
)

log = logging.getLogger(__name__)


class Gate:
    """Runs one gate at a time for a job, always for its newest net. Not thread-safe."""

    def __init__(self, store: Store, job: Job, children: Children) -> None:
        assert job.spec.gate is not None
        self._store, self._children = store, children
        self._config, self._required_share = parse_config(job.spec.gate.config_text), job.spec.gate.required_share
        self._use_fp16: bool | None = None
        self._logged: set[str] = set()

    def admit(self, job: Job, newest: NewNet | None, *, is_capped: bool) -> NewNet | None:
        """Return a net that may now be announced, or None. Submits a gate for `newest` if it needs one.

        `newest` is the model source's newest net, or None if that has been announced already.
        """
        self._use_fp16 = wants_fp16(job.spec.config_text)
        playing = baseline = current_net(self._store, job.id)
        if playing and self._is_withdrawn(playing.sha256):
            baseline = announce_last_good(self._store, job.id, self._use_fp16)
        if self._children.is_busy("gate", newest.sha256 if newest else None):
            return None
        gates = self._children.of("gate")
        if gates:
            self._log_once(gate_status(gates[-1]).text(), logging.INFO)
            if baseline and (winner := self._winner(gates[-1], baseline, newest)):
                return winner
        if newest is None or (baseline and baseline.sha256 == newest.sha256):
            return newest
        if any(_rules_out(gate, baseline.sha256 if baseline else "", newest.sha256) for gate in gates):
            if is_capped:
                text = f"{job.name} waits at its row cap, since {newest.name} did not pass its gate"
                self._log_once(f"{text}. It plays on when a newer net does", logging.WARNING)
            return None
        if baseline is None:
            self._log_once(f"{job.name} has no net to test {newest.name} against", logging.INFO)
            return newest._replace(as_first=playing is None)
        nets = tuple(BotNet(name=net.name, sha256=net.sha256) for net in (baseline, newest))
        match = MatchSpec(nets=nets, purpose="gate", parent=job.id, required_share=self._required_share)
        child = self._children.submit(child_spec(job, gates, self._config, match), newest.data)
        log.info("%s tests the net %s against %s", child.name, newest.name, baseline.name)
        return None

    def _winner(self, gate: JobSummary, baseline: NetRef, newest: NewNet | None) -> NewNet | None:
        """Return the gate's candidate if it passed against the net that is still in play, and otherwise None."""
        assert gate.match is not None
        beaten, net = gate.match.nets
        if gate.verdict != "passed" or beaten.sha256 != baseline.sha256 or self._is_withdrawn(net.sha256):
            return None
        if newest and newest.sha256 == net.sha256:
            return newest
        try:
            return NewNet(net.name, read_net_file(self._store, net), net.sha256)
        except DamagedObject as error:
            self._log_once(f"{net.name} has passed its gate, and cannot play: {error}", logging.WARNING)
            return None

    def _is_withdrawn(self, sha256: str) -> bool:
        return withdrawal_of(self._store, sha256, self._use_fp16) is not None

    def _log_once(self, text: str, level: int) -> None:
        if text not in self._logged:
            self._logged.add(text)
            log.log(level, "%s", text)


def _rules_out(gate: JobSummary, baseline_sha256: str, candidate_sha256: str) -> bool:
    """Return whether this earlier gate rules out testing the candidate again.

    A failed candidate gets no second try, which would let a weak net through by luck. A cancelled gate is not restarted
    against the same baseline.
    """
    assert gate.match is not None
    baseline, candidate = gate.match.nets
    if candidate.sha256 != candidate_sha256 or not gate.is_over:
        return False
    return gate.verdict == "failed" or (gate.verdict is None and baseline.sha256 == baseline_sha256)
