"""Ray's own autoscaler follows the jobs."""

import pytest

from tests.coordinator.clusters import AutoscalingRay, Katafleet, wait_for
from tests.coordinator.fleet import Observer, verified
from tests.support import in_process

GAMES = 1_000_000
"""So many that the job outlasts every step on any machine."""


@pytest.mark.slow
def test_a_job_passes_a_cpu_node_by_and_takes_the_fleet_to_its_maximum_then_to_one_node_then_to_none(tmp_path):
    fleet = Observer(tmp_path / "store")
    with (
        AutoscalingRay(most_nodes=2, gpus_per_node=2, head_cores=1) as ray,
        Katafleet(tmp_path, "serve", "--store", fleet.url, "--address", ray.address, env=ray.environment) as serve,
    ):
        serve.wait_until_it_says("serving")
        assert ray.node_count() == 0

        # The head's CPU could meet this job's whole demand.
        job = fleet.submit("job", games=GAMES, max_gpus=1)
        ((node, _),) = fleet.wait_until_playing(job, 1)
        assert node.gpus == 2
        assert "its CPUs play" not in serve.messages()

        more = "--gpus", 6, "--set", "accelerators=MI300X"
        assert in_process("job", "set", "job", *more, "--store", fleet.url).returncode == 0
        fleet.wait_until_playing(job, 4)
        assert ray.node_count() == 2
        assert fleet.status().workers_waiting == 2

        assert in_process("job", "set", "job", "--gpus", 2, "--store", fleet.url).returncode == 0
        wait_for(lambda: len(ray.workers()) == 2, "two workers")
        ray.remove_idle_nodes()
        wait_for(lambda: ray.node_count() == 1, "one node")
        fleet.wait_until_playing(job, 2)
        fleet.wait_for_more_games(job)

        assert in_process("job", "cancel", "job", "--store", fleet.url).returncode == 0
        fleet.wait_until_over(job)
        wait_for(lambda: ray.node_count() == 0, "no node")
        assert serve.messages().count("is here, with 2 GPUs") == 2
    assert verified(fleet.url)["games"] == fleet.progress(job).games
