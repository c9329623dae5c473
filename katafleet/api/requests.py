"""Carries out a request of `run` or `train`, which is plain data, in this process."""

from contextlib import AbstractContextManager
from typing import Any

from katafleet.coordinator.jobs.drafts import new_draft
from katafleet.coordinator.jobs.options import JobOptions
from katafleet.coordinator.playing.run import Display, RunOptions, play_job
from katafleet.coordinator.playing.run_summary import RunSummary
from katafleet.coordinator.playing.signals import StopRequest
from katafleet.coordinator.playing.train import train_for_job, train_here
from katafleet.coordinator.training.options import TrainOptions, TrainSummary


def run_request(
    fields: dict[str, Any], stopping: AbstractContextManager[StopRequest], display: AbstractContextManager[Display]
) -> RunSummary | TrainSummary:
    if "fleet_job" in fields:
        return train_for_job(fields["store"], fields["fleet_job"], TrainOptions(**fields["train"]), stopping)
    job, where = JobOptions(**fields["job"]), RunOptions(**fields["where"])
    if "train" in fields:
        return train_here(fields["name"], job, where, TrainOptions(**fields["train"]), stopping, display)
    return play_job(new_draft(fields["name"], job), where, stopping, display)[0]
