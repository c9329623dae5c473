"""`gatekeeper`: tests each net that appears in one folder, and moves it to the accepted or the rejected folder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs import RANDOM_NET_NAME, Config
from katafleet.coordinator.jobs.drafts import match_draft
from katafleet.coordinator.jobs.options import JobOptions
from katafleet.coordinator.jobs.resuming import is_same_match, sole_player
from katafleet.coordinator.matches.scores import gate_status
from katafleet.coordinator.matches.specs import ReadyMatch, named_after
from katafleet.coordinator.nets.sources import untrained_net_file
from katafleet.coordinator.playing.match import play_match
from katafleet.coordinator.playing.net_folders import FolderNet, NetFolder
from katafleet.coordinator.playing.run import RunOptions
from katafleet.coordinator.playing.signals import StopRequest
from katafleet.storage import CANDIDATE, BotNet, Job, Jobs, JobSnapshot, MatchSpec, keys, open_store, reconcile
from katafleet.storage.documents import Document

log = logging.getLogger(__name__)

POLL_SECONDS = 4.0


@dataclass(frozen=True)
class GateFolders:
    """The folders of candidate, accepted and rejected nets, and the optional folder of selfplay data."""

    candidates: NetFolder
    accepted: NetFolder
    rejected: NetFolder
    selfplay: NetFolder | None

    def prepare(self) -> None:
        """Check that the folders of nets do not overlap, and create any folder that is missing."""
        for one, other in combinations((self.candidates, self.accepted, self.rejected), 2):
            if one.overlaps(other):
                raise InputError(
                    f"{one.flag} and {other.flag} overlap, so a net would be in both: give separate folders"
                )
        for folder in filter(None, (self.candidates, self.accepted, self.rejected, self.selfplay)):
            folder.make()


class _CarriedOut(Document):
    """Marks that a gate's candidate has been moved. Without it, a restart applies the verdict and does not replay."""


class Gatekeeper:
    """Tests candidates one at a time. Each gate is a job in a store at the SGF folder, so a stopped gate resumes."""

    def __init__(
        self,
        config: Config,
        options: RunOptions,
        folders: GateFolders,
        required_share: float,
        *,
        rejects_old: bool,
        report: Callable[[str], None],
    ) -> None:
        """`report` is called with the text of each verdict. `rejects_old` rejects nets older than the baseline."""
        config.log_notices()
        self._options, self._config, self._folders = options, replace(config, notices=()), folders
        self._required_share, self._rejects_old, self._report = required_share, rejects_old, report
        self._store = open_store(options.store, create=True)
        self._jobs = Jobs(self._store)

    def run(self, stop: StopRequest, *, quit_when_idle: bool) -> None:
        log.info("watching for new nets in %s", self._folders.candidates.path)
        while not stop:
            if self._test_next(stop):
                continue
            if quit_when_idle:
                log.info("there is no net to test")
                return
            wake_at = clock.monotonic() + POLL_SECONDS
            while not stop and clock.monotonic() < wake_at:
                clock.sleep(0.1)

    def _test_next(self, stop: StopRequest) -> bool:
        """Test the next candidate, resuming an unfinished gate if there is one. Returns False if none is waiting."""
        candidates, last = self._folders.candidates, self._gate_under_way()
        begun = last.spec.match.nets[CANDIDATE] if last and last.spec.match else None
        resumable = (it for it in candidates.nets(begun.name) if it.net == begun) if begun else iter(())
        if (candidate := next(resumable, None) or next(candidates.nets(), None)) is None:
            return False
        baseline = self._baseline()
        if self._rejects_old and baseline and baseline.modified > candidate.modified:
            self._report(f"{candidate.net.name} is rejected unplayed, since it is older than {baseline.net.name}")
            candidates.move(candidate, self._folders.rejected)
            return True

        match = self._match(baseline, candidate)
        if last and not is_same_match(last, match_draft(None, match, JobOptions()).spec):
            self._give_up(last)
            last = None
        gate = reconcile(self._store, last.id) if last else None
        if gate is None or not gate.job.is_over or gate.verdict is None:
            log.info("testing %s against %s", candidate.net.name, match.spec.nets[0].name)
            gate = play_match(match, self._options, stop)[1]
        self._carry_out(gate, candidate)
        return True

    def _gate_under_way(self) -> Job | None:
        """Return the latest gate of one of our candidates, unless its verdict has been carried out."""
        names = {file.name for file in self._folders.candidates.files()}
        matches = ((job, job.spec.match) for job in reversed(self._jobs.all()) if job.spec.name is None)
        gate = next((job for job, match in matches if match and match.folder in names), None)
        if gate is None or self._store.exists(keys.verdict_carried_out(gate.id)):
            return None
        return self._jobs.get(gate.id)

    def _give_up(self, gate: Job) -> None:
        with sole_player(self._store, gate) as is_ours:
            if is_ours and not gate.is_over:
                log.info("giving up the unfinished gate %s, whose nets or settings have changed", gate.name)
                reconcile(self._store, gate.id, "cancelled")

    def _baseline(self) -> FolderNet | None:
        accepted = self._folders.accepted
        if (net := next(accepted.nets(), None)) is None and accepted.files():
            raise InputError(f"no net in {accepted.path} can be read, so there is none to test against: replace them")
        return net

    def _match(self, baseline: FolderNet | None, candidate: FolderNet) -> ReadyMatch:
        data = baseline.data if baseline else untrained_net_file()
        nets = baseline.net if baseline else BotNet.of(RANDOM_NET_NAME, data), candidate.net
        spec = MatchSpec(nets=nets, purpose="gate", required_share=self._required_share, folder=candidate.net.name)
        return ReadyMatch(named_after(self._config, nets), spec, [data, candidate.data])

    def _carry_out(self, gate: JobSnapshot, candidate: FolderNet) -> None:
        """Report a gate's outcome and, if it reached a verdict, move the candidate accordingly."""
        folders, name = self._folders, candidate.net.name
        if not gate.job.is_over:
            self._report(f"stopped after {gate.progress.games:,} games of {name}'s gate. The same command resumes it")
            return
        if gate.verdict is None:
            remedy = (
                f"Replace it in {folders.accepted.path}" if gate.job.broken_net else "The same command starts it anew"
            )
            raise KatafleetError(f"{gate_status(gate).text()}. {remedy}")
        if all(found.net != candidate.net for found in folders.candidates.nets(name)):
            log.warning("%s was changed or removed during its gate, whose verdict therefore does not count", name)
            return
        self._report(gate_status(gate).text())
        if gate.verdict == "passed" and folders.selfplay:
            for part in ("sgfs", "tdata", "vadata"):
                (folders.selfplay.path / keys.net_folder("", name) / part).mkdir(parents=True, exist_ok=True)
        folders.candidates.move(candidate, folders.accepted if gate.verdict == "passed" else folders.rejected)
        self._store.put(keys.verdict_carried_out(gate.job.id), _CarriedOut().to_bytes())
