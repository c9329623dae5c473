"""`serve` and `run --address` on a real Ray cluster of several nodes, with a real MinIO as the store."""

import json
import signal

import pytest

from katafleet import __version__
from katafleet.storage import reconcile
from tests.coordinator.clusters import MI300X, Katafleet, RayOnLoopback, is_running, wait_for, workers_under
from tests.coordinator.fleet import Observer, game_hashes, set_flags, verified
from tests.support import katafleet

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(minio):
    with RayOnLoopback(minio.environment()) as ray:
        ray.add_node(gpus=2, accelerator=MI300X)
        ray.add_node(gpus=1, accelerator="H100")
        yield ray


@pytest.fixture
def fleet(cluster, s3_url):
    observer = Observer(s3_url)
    yield observer
    for worker in cluster.workers():
        worker.kill()
    for node in cluster.nodes[2:]:
        cluster.remove_node(node)


@pytest.fixture
def serve(cluster, fleet, tmp_path):
    return lambda: Katafleet(
        tmp_path, "serve", "--store", fleet.url, "--address", cluster.address, env=cluster.environment
    )


def accelerators(found):
    return sorted(node.accelerator for node, _ in found)


def test_jobs_get_the_gpus_that_ray_labels_and_free_them_when_they_end(cluster, fleet, serve):
    with serve():
        nvidia = fleet.submit("nvidia", {"accelerators": "H100"})
        amd = fleet.submit("amd <b>", {"accelerators": "MI300X"})
        assert accelerators(fleet.wait_until_playing(amd, 2)) == [MI300X] * 2
        assert accelerators(fleet.wait_until_playing(nvidia, 1)) == ["H100"]
        fleet.wait_for_more_games(amd)
        reconcile(fleet.store, nvidia.id, "paused")
        reconcile(fleet.store, amd.id, "cancelled")
        wait_for(lambda: not cluster.workers(), "the GPUs to be freed")
    assert fleet.progress(nvidia).saved_games
    assert len(game_hashes(fleet.url, amd.folder)) == fleet.progress(amd).games
    verified(fleet.url)


def test_a_node_with_another_version_starts_no_worker_and_says_why(cluster, fleet, tmp_path):
    start = ["-c", "import katafleet.__main__; katafleet.__version__ = '9.9'; katafleet.__main__.main()"]
    fleet.submit("job", max_gpus=1)
    arguments = "serve", "--store", fleet.url, "--address", cluster.address
    with Katafleet(tmp_path, *arguments, python=start, env=cluster.environment) as serve:
        serve.wait_until_it_says(f"replaced: its node has katafleet {__version__}, and the coordinator has 9.9")


def test_workers_play_on_with_no_coordinator_and_a_standby_takes_them_over(cluster, fleet, serve):
    job = fleet.submit("job", {"hangSeconds": 8}, max_gpus=1)
    with serve() as first:
        fleet.wait_until_playing(job, 1)
        (worker,) = cluster.workers()
        with serve() as second:
            second.wait_until_it_says("standing by")
            second.process.send_signal(signal.SIGSTOP)
            first.process.kill()
            fleet.wait_for_more_games(job)
            second.process.send_signal(signal.SIGCONT)
            second.wait_until_it_says("found 1 workers")
            fleet.wait_for_more_games(job)
            assert cluster.workers() == [worker]

            worker.suspend()
            second.wait_until_it_says("gave no answer")
            wait_for(lambda: not is_running(worker), "the hung worker's end")
            fleet.wait_for_more_games(job)
            assert second.end(signal.SIGTERM)[0] == 0
    fleet.wait_for_more_games(job)
    cluster.workers()[0].terminate()
    wait_for(lambda: all(lane.is_released for lane in fleet.progress(job).lanes.values()), "the save on SIGTERM")
    verified(fleet.url)


def test_a_new_node_gets_work_and_saves_it_when_drained_with_no_coordinator(cluster, fleet, serve):
    job = fleet.submit("job", {"accelerators": "MI325X"})
    with serve() as coordinator:
        coordinator.wait_until_it_says("waits for a node with a free MI325X")
        node = cluster.add_node(gpus=1, accelerator="AMD-Instinct-MI325X-OAM")
        fleet.wait_until_playing(job, 1)
    assert workers_under(node.pid)
    cluster.drain(node)
    wait_for(lambda: not fleet.progress(job).held_lanes(), "the last commit")
    (lane,) = fleet.progress(job).lanes.values()
    assert lane.is_released
    assert lane.saved_games


def test_a_device_that_keeps_failing_is_set_aside_and_the_job_goes_elsewhere(cluster, fleet, serve):
    environment = cluster.environment
    cluster.environment = environment | {"CUDA_VISIBLE_DEVICES": "5", "AWS_SECRET_ACCESS_KEY": "wrong"}
    cluster.add_node(gpus=1, accelerator="H100")
    cluster.environment = environment
    job = fleet.submit("job", {"accelerators": "H100"})
    with serve():
        (broken,) = wait_for(lambda: [node for node in fleet.status().nodes if node.set_aside], "the set-aside")
        assert broken.set_aside[0].gpu == "5"
        wait_for(lambda: fleet.workers_of(job, "set-aside"), "the device to be held")
        assert fleet.wait_until_playing(job, 1)[0][0].name != broken.name
        assert not fleet.job_status(job).problem


def test_run_joins_a_cluster_and_leaves_no_worker_behind(cluster, fleet):
    flags = ["--store", fleet.url, "--address", cluster.address, "--workers", 2, "--games", 12, "--json"]
    result = katafleet("run", *flags, *set_flags(), env=cluster.environment)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["games"] == verified(fleet.url)["games"] == 12
    wait_for(lambda: not cluster.workers(), "the workers' end")

    refused = katafleet("run", *flags, *set_flags(), env=cluster.environment | {"RAY_AUTH_TOKEN": "wrong"})
    assert refused.returncode == 2
    assert "RAY_AUTH_TOKEN" in refused.stderr
