import os
import signal

import pytest

from tests.coordinator.clusters import Katafleet, wait_for, workers_under
from tests.coordinator.fleet import Observer, set_flags, verified


@pytest.mark.slow
def test_a_device_that_goes_wrong_is_set_aside_and_the_other_plays_on(tmp_path):
    store = tmp_path / "store"
    environment = os.environ | {"WRONG_DEVICES": str(tmp_path)}
    flags = ["--store", store, "--workers", 2, "--games", 1_000_000, *set_flags()]
    with Katafleet(tmp_path, "run", *flags, env=environment) as run:
        observer = Observer(store)
        (job,) = wait_for(observer.jobs.all, "the job")
        observer.wait_until_playing(job, 2)
        (tmp_path / str(workers_under(run.process.pid)[0].pid)).write_text("1")
        run.wait_until_it_says("is set aside for 30 minutes: the device went wrong")
        observer.wait_for_more_games(job)
        assert run.end(signal.SIGTERM)[0] == 0
        assert "withdrawn" not in run.messages()
    assert verified(store)["games"]
