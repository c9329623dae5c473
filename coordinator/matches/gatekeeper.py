"""`gatekeeper`: tests each net that appears in one folder, and moves it to the accepted or the rejected folder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs import RANDOM_NET_NAME, parse_config
from katafleet.coordinator.hosts.signals import StopRequest
from katafleet.coordinator.jobs import cancel_job
from katafleet.coordinator.matches.net_folders import FolderNet, NetFolder
from katafleet.coordinator.matches.playing import play_match, read_summary
from katafleet.coordinator.matches.specs import ReadyMatch, named_after
from katafleet.coordinator.nets.sources import untrained_net_file
from katafleet.coordinator.reporting.matches import gate_status
from katafleet.coordinator.run import RunRequest
from katafleet.storage import CANDIDATE, BotNet, Job, Jobs, JobSummary, MatchSpec, keys, open_store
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
        request: RunRequest,
        folders: GateFolders,
        required_share: float,
        *,
        rejects_old: bool,
        report: Callable[[str], None],
    ) -> None:
        """`report` is called with the text of each verdict. `rejects_old` rejects nets older than the baseline."""
        request.config.log_notices()
        self._request, self._config = request, replace(request.config, notices=())
        self._folders, self._required_share, self._rejects_old, self._report = (
            folders,
            required_share,
            rejects_old,
            report,
        )
        self._store = open_store(request.store, create=True)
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
        if last and not _is_same(last, match):
            if not last.is_over:
                log.info("giving up the unfinished gate %s, whose nets or settings have changed", last.name)
                cancel_job(self._store, last)
            last = None
        gate = read_summary(self._store, last.summary()) if last else None
        if gate is None or not gate.is_over or gate.verdict is None:
            log.info("testing %s against %s", candidate.net.name, match.spec.nets[0].name)
            gate = play_match(match, self._request, stop)[1]
        self._carry_out(gate, candidate)
        return True

    def _gate_under_way(self) -> Job | None:
        gates = [job for job in self._jobs.overview() if job.is_run and job.match and job.match.purpose == "gate"]
        if not gates or self._store.exists(keys.verdict_carried_out(gates[-1].id)):
            return None
        return self._jobs.get(gates[-1].id)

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

    def _carry_out(self, gate: JobSummary, candidate: FolderNet) -> None:
        """Report a gate's outcome and, if it reached a verdict, move the candidate accordingly."""
        folders, name = self._folders, candidate.net.name
        if not gate.is_over:
            self._report(f"stopped after {gate.games:,} games of {name}'s gate. The same command resumes it")
            return
        if gate.verdict is None:
            remedy = f"Replace it in {folders.accepted.path}" if gate.broken_net else "The same command starts it anew"
            raise KatafleetError(f"{gate_status(gate).text()}. {remedy}")
        if all(found.net != candidate.net for found in folders.candidates.nets(name)):
            log.warning("%s was changed or removed during its gate, whose verdict therefore does not count", name)
            return
        self._report(gate_status(gate).text())
        if gate.verdict == "passed" and folders.selfplay:
            for part in ("sgfs", "tdata", "vadata"):
                (folders.selfplay.path / keys.folder_for(name) / part).mkdir(parents=True, exist_ok=True)
        folders.candidates.move(candidate, folders.accepted if gate.verdict == "passed" else folders.rejected)
        self._store.put(keys.verdict_carried_out(gate.id), _CarriedOut().to_bytes())


def _is_same(job: Job, match: ReadyMatch) -> bool:
    return (
        job.spec.match == match.spec
        and parse_config(job.spec.config_text).game_settings() == match.config.game_settings()
    )
