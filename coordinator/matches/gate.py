"""`--gate`: lets a new net play selfplay only after it has passed a match against the net in play."""

import logging

from katafleet.configs import RANDOM_NET_NAME
from katafleet.coordinator.matches.children import Children, nets_of
from katafleet.coordinator.matches.specs import child_config, child_spec
from katafleet.coordinator.nets.feed import NewNet, wants_fp16
from katafleet.storage import (
    BotNet,
    DamagedObject,
    Job,
    JobSnapshot,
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

    def __init__(self, store: Store) -> None:
        self._store = store
        self._use_fp16: bool | None = None
        self._logged: set[str] = set()

    def admit(self, job: Job, children: Children, newest: NewNet | None) -> NewNet | None:
        """Return a net that may now be announced, or None. Submits a gate for `newest` if it needs one.

        `newest` is the model source's newest net, or None if that has been announced already.
        """
        assert job.spec.gate is not None
        self._use_fp16 = wants_fp16(job.spec.config_text)
        playing = baseline = current_net(self._store, job.id)
        if playing and self._is_withdrawn(playing.sha256):
            baseline = announce_last_good(self._store, job.id, self._use_fp16)
        if children.is_busy("gate", newest.sha256 if newest else None):
            return None
        gates = children.of("gate")
        if gates and baseline and (winner := self._winner(gates[-1], baseline, newest)):
            return winner
        if newest is None or (baseline and baseline.sha256 == newest.sha256):
            return newest
        if job.spec.has_trainer and baseline and baseline.name == RANDOM_NET_NAME:
            return newest  # the first trained nets can lose to a random one, and only their own games improve them
        if any(_rules_out(gate, baseline.sha256 if baseline else "", newest.sha256) for gate in gates):
            return None
        if baseline is None:
            self._log_once(f"{job.name} has no net to test {newest.name} against", logging.INFO)
            return newest._replace(as_first=playing is None)
        nets = tuple(BotNet(name=net.name, sha256=net.sha256) for net in (baseline, newest))
        match = MatchSpec(nets=nets, purpose="gate", parent=job.id, required_share=job.spec.gate.required_share)
        spec = child_spec(job, gates, child_config(job.spec, job.spec.gate), match)
        if children.submit(spec, newest.data):
            log.info("%s tests the net %s against %s", spec.name, newest.name, baseline.name)
        return None

    def _winner(self, gate: JobSnapshot, baseline: NetRef, newest: NewNet | None) -> NewNet | None:
        """Return the gate's candidate if it passed against the net that is still in play, and otherwise None."""
        beaten, net = nets_of(gate)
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


def _rules_out(gate: JobSnapshot, baseline_sha256: str, candidate_sha256: str) -> bool:
    """Return whether this earlier gate rules out testing the candidate again.

    A failed candidate gets no second try, which would let a weak net through by luck. A cancelled gate is not restarted
    against the same baseline.
    """
    baseline, candidate = nets_of(gate)
    if candidate.sha256 != candidate_sha256 or not gate.job.is_over:
        return False
    return gate.verdict == "failed" or (gate.verdict is None and baseline.sha256 == baseline_sha256)
