"""The fault run with gates as its victims: one selfplay job, whose candidates are sound and weak in turn."""

import re
from typing import Any

from benchmarks.faults.fleet import KEYS, FaultyFleet
from katafleet.coordinator.matches.specs import gate_spec
from katafleet.storage import CANDIDATE, Job, JobSnapshot, current_net, earlier_nets, reconcile
from tests.match_nets import gate_file, sound_net, weak_net

REQUIRED_SHARE = 0.2
"""Sound nets are equally strong, and a weak one wins nothing."""
ROWS_PER_NET = 500
"""Selfplay then leaves the cores to the gates."""
GAMES_FACTOR = 30
"""A gate's games are far shorter than selfplay's, and a verdict may come after two fifths of them."""


class GatedFleet(FaultyFleet):
    """`jobs` are the gates. Each may have two of the three GPUs, and selfplay goes on with the third."""

    def __init__(self, *arguments: Any) -> None:
        self.selfplay: Job | None = None
        self._sound: set[str] = set()
        self._verdicts: list[tuple[str, str]] = []
        self._newest = ""
        super().__init__(*arguments)

    def add_net(self, data: bytes | None = None) -> str:
        is_sound = data is None and (self.nets == 0 or self.nets % 2 == 1)
        self._newest = super().add_net(data or (sound_net if is_sound else weak_net)(f"net{self.nets}"))
        self._sound |= {self._newest} if is_sound else set()
        return self._newest

    def _keep_job_open(self) -> None:
        jobs = self.observer.jobs
        if self.selfplay is None:
            file = gate_file(self.folder / "gate.cfg", numGamesPerGating=GAMES_FACTOR * self.games)
            gate = gate_spec([str(file)], REQUIRED_SHARE)
            self.selfplay = self.observer.submit(
                "main", KEYS, model=str(self.folder / "models"), gate=gate, max_gpus=1, rows_per_net=ROWS_PER_NET
            )
        last_id = self.jobs[-1].id if self.jobs else self.selfplay.id
        for job in jobs.all()[last_id:]:
            self.jobs.append(jobs.update(job.id, lambda it: it.replace(spec=it.spec.replace(max_gpus=2))))
        if self.jobs:
            is_due = self.is_over(self.jobs[-1]) and self.jobs[-1].spec.match.nets[CANDIDATE].name == self._newest
        else:
            is_due = self.nets == 1 and current_net(self.store, self.selfplay.id)
        if is_due:
            self.add_net()

    def finish(self) -> dict[str, Any]:
        self.wait(lambda: self.jobs[-1].spec.match.nets[CANDIDATE].name == self._newest, "the last net's gate")
        gates = list(self.jobs)
        self.wait_until_closed(gates)
        self.jobs.append(reconcile(self.store, self.selfplay.id, "cancelled").job)
        self.cancelled.add(self.selfplay.id)
        report = super().finish()
        last = current_net(self.store, self.selfplay.id)
        announced = {net.name for net in (last, *earlier_nets(self.store, self.selfplay.id, last))}
        played = {folder.split("/")[1] for folder in self.store.folders(self.selfplay.folder)}
        passed = {name for name, verdict in self._verdicts if verdict == "passed"}
        raced = {gate.spec.match.nets[CANDIDATE].name for gate in gates if gate.id in self.cancelled} & self._sound
        assert played <= announced <= {"net1.bin.gz"} | passed | raced, "a net played that had not passed"
        assert len({gate.spec.match.nets[CANDIDATE] for gate in gates}) == len(gates), "a net had two gates"
        del report["games_asked"]
        return report | {"passed": len(passed), "failed": len(self._verdicts) - len(passed), "nets_played": len(played)}

    def _check_end(self, job: Job, games: int) -> None:
        progress, name = self.observer.progress(job), job.spec.match.nets[CANDIDATE].name
        records = "".join(self.store.get(it.key).decode() for it in self.store.list(job.folder))
        won = re.findall(rf"PB\[{name}\].*RE\[B|PW\[{name}\].*RE\[W", records)
        assert (progress.tally.games, progress.tally.wins(CANDIDATE)) == (games, len(won)), job.name
        verdict = JobSnapshot(job, progress).verdict
        assert verdict == ("passed" if name in self._sound else "failed"), job.name
        self._verdicts.append((name, verdict))
