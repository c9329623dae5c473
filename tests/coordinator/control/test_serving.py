"""What `serve` decides, on a fake cluster and clock. `test_cluster.py` checks the same parts against Ray."""

import pytest

import katafleet
from katafleet.coordinator.cluster import Need
from katafleet.coordinator.workers.health import QUARANTINE_SECONDS
from tests.coordinator.fleet import add_net
from tests.match_nets import gate_file, put_net, sound_net


@pytest.fixture
def fleet(fake_fleet):
    return fake_fleet


def test_jobs_share_the_fleet_by_priority_limit_and_accelerator(fleet):
    amd, nvidia = fleet.cluster.add_node(gpus=2), fleet.cluster.add_node(accelerator="H100")
    fleet.serve()
    low = fleet.submit("low", max_gpus=2)
    fleet.until(lambda: fleet.nodes_of(low) == [amd] * 2)
    high = fleet.submit("high <b>", {"accelerators": "MI300X"}, priority=1, games=150)
    fleet.until(lambda: (fleet.nodes_of(high), fleet.nodes_of(low)) == ([amd] * 2, [nvidia]))
    katafleet.pause(fleet.url, "low")
    fleet.until(lambda: not fleet.progress(low).held_lanes())
    assert fleet.progress(low).saved_games
    fleet.until_over(high)
    fleet.until(lambda: [job.workers for job in fleet.status().jobs] == [0, 0] and not fleet.cluster.actors())
    assert len(fleet.seeds(high.folder)) == 150
    assert len(set(fleet.seeds())) == 150 + fleet.progress(low).games


def test_a_row_cap_frees_the_gpu_until_a_good_new_net_arrives(fleet, tmp_path):
    models = tmp_path / "models"
    fleet.cluster.add_node()
    fleet.serve()
    job = fleet.submit("capped", model=str(models), rows_per_net=100)
    fleet.until(lambda: "does not exist" in fleet.shown(job).problem)
    add_net(models, "first", seed=1)
    fleet.until(lambda: fleet.shown(job).state == "capped" and not fleet.cluster.actors())
    add_net(models, "broken", seed=2, broken=True)
    fleet.until(lambda: fleet.shown(job).nets_rejected)
    assert (fleet.shown(job).state, fleet.shown(job).net) == ("capped", "first")
    add_net(models, "second", seed=3)
    fleet.until(lambda: (fleet.shown(job).state, fleet.shown(job).net) == ("capped", "second"))
    assert fleet.seeds("capped/first/") and fleet.seeds("capped/second/")
    assert 200 <= fleet.progress(job).rows < 400


def test_a_standby_takes_over_the_workers_of_a_killed_coordinator_and_replaces_one_that_hangs(fleet, caplog):
    fleet.cluster.add_node()
    job, first = fleet.submit("job", {"hangSeconds": 30}), fleet.serve()
    fleet.until(lambda: fleet.nodes_of(job))
    (actor,), second = fleet.cluster.actors(), fleet.serve()
    fleet.until(lambda: second.coordinator.status().standby)
    first.kill()
    fleet.until_more_games(job)
    fleet.until(lambda: [it.workers for it in second.coordinator.status().activity] == [1])
    fleet.until_more_games(job)
    assert fleet.cluster.actors() == [actor]

    actor.is_frozen = True
    fleet.until(lambda: actor.is_dead, limit=35)
    assert "gave no answer" in caplog.text
    fleet.until_more_games(job)
    assert len(set(fleet.seeds())) == fleet.progress(job).games


def test_a_device_that_keeps_failing_is_quarantined_and_the_job_goes_elsewhere(fleet):
    good, broken = fleet.cluster.add_node(), fleet.cluster.add_node()
    fleet.cluster.errors[broken] = "it broke"
    fleet.serve()
    job = fleet.submit("job", {"storePollSeconds": 30, "modelPollSeconds": 30, "commitSeconds": 60})
    (node,) = fleet.until(lambda: [node for node in fleet.status().nodes if node.set_aside])
    assert (node.name, node.set_aside[0].reason) == (broken, "it broke")
    fleet.until(lambda: [it.phase for it in fleet.status().nodes[0].workers] == ["set-aside"])
    fleet.until(lambda: fleet.nodes_of(job) == [good])
    assert not fleet.shown(job).problem

    del fleet.cluster.errors[broken]
    fleet.clock.tick = 4
    fleet.clock.sleep(QUARANTINE_SECONDS - 120)
    assert fleet.until(lambda: fleet.nodes_of(job), limit=10) == [good]
    fleet.until(lambda: fleet.nodes_of(job) == [good, broken], limit=200)


def test_the_fleet_asks_for_what_its_jobs_could_use_and_empties_a_node_that_it_does_not_need(fleet):
    fleet.serve()
    job = fleet.submit("job", {"accelerators": "MI300X"}, max_gpus=6)
    fleet.until(lambda: fleet.cluster.demand == {Need(True, ("MI300X",)): 6})
    nodes = [fleet.cluster.add_node(gpus=2) for _ in range(2)]
    fleet.until(lambda: len(fleet.nodes_of(job)) == 4 and fleet.status().totals.workers_waiting == 2)
    katafleet.change(fleet.url, "job", gpus=2)
    fleet.until(lambda: len(fleet.cluster.actors()) == 2 and fleet.nodes_of(job) in [[node] * 2 for node in nodes])
    assert not any(fleet.cluster.demand.values())


@pytest.mark.parametrize("gpus", [1, 6])
def test_under_an_autoscaler_a_cpu_node_plays_nothing_and_the_status_explains_the_wait(fleet, gpus):
    fleet.cluster.add_node(gpus=0)
    fleet.serve()
    job = fleet.submit("job", max_gpus=gpus)
    assert fleet.until(lambda: fleet.cluster.demand) == {Need(True, None): gpus}
    (notice,) = fleet.until(lambda: fleet.status().notices)
    assert "--backend onnxruntime" in notice
    assert not fleet.cluster.actors()
    node = fleet.cluster.add_node()
    fleet.until(lambda: fleet.nodes_of(job) == [node] and not fleet.status().notices)


@pytest.mark.parametrize(
    ("autoscales", "settings", "moves"),
    [(False, {}, True), (True, {"cpu_workers_per_node": 1}, True), (True, {"on_gpus": False}, False)],
)
def test_cpus_play_if_no_gpu_can_be_asked_for_or_if_they_were_chosen(fleet, autoscales, settings, moves):
    fleet.cluster.autoscales = autoscales
    cpus = fleet.cluster.add_node(gpus=0)
    fleet.serve(**settings)
    job = fleet.submit("job", max_gpus=1)
    fleet.until(lambda: fleet.nodes_of(job) == [cpus])
    assert not fleet.status().notices
    gpus = fleet.cluster.add_node()
    fleet.clock.sleep(20)
    assert fleet.until(lambda: fleet.nodes_of(job), limit=5) == [gpus if moves else cpus]


@pytest.mark.parametrize("fate", ["draining", "dead"])
def test_the_games_of_a_lost_node_are_finished_elsewhere(fleet, fate):
    lost = fleet.cluster.add_node(gpus=2)
    fleet.serve()
    job = fleet.submit("job", games=40)
    fleet.until(lambda: fleet.progress(job).saved_games)
    fleet.cluster.set_state(lost, fate)
    fleet.cluster.add_node()
    fleet.until_over(job)
    assert len(set(fleet.seeds())) == len(fleet.seeds()) == 40


def test_workers_of_another_version_are_named_and_left_alone(fleet, caplog):
    fleet.cluster.add_node()
    job, old = fleet.submit("job"), fleet.serve()
    fleet.until(lambda: fleet.nodes_of(job))
    old.stop()
    (actor,) = fleet.cluster.actors()
    actor.version = "0.1.0"
    fleet.serve()
    (notice,) = fleet.until(lambda: fleet.status().coordinator == "running" and fleet.status().notices)
    assert f"Workers of katafleet 0.1.0 play on this cluster, and this coordinator is {katafleet.__version__}" in notice
    fleet.clock.sleep(60)
    assert (caplog.text.count(notice), fleet.cluster.actors()) == (1, [actor])
    actor.kill()
    fleet.until(lambda: not fleet.status().notices)


def test_a_weak_net_never_plays_selfplay_and_the_job_says_why_it_waits(fleet, tmp_path):
    models, gate = tmp_path / "models", gate_file(tmp_path / "gate.cfg")
    put_net(models, "first", sound_net("first"))
    options = {"gate": gate, "rate_config": gate, "rows_per_net": 50, "overrides": ["gamesInFlight=4"]}
    katafleet.submit(fleet.url, "main", model=models, **options)
    job = fleet.jobs.find("main")
    fleet.cluster.add_node()
    fleet.serve()
    fleet.until(lambda: fleet.shown(job).state == "capped")
    put_net(models, "weak", sound_net("weak"))
    fleet.until(lambda: "not passed the gate" in fleet.shown(job).note)
    put_net(models, "second", sound_net("second"))
    curve = fleet.until(lambda: fleet.shown(job).elo_curve)
    fleet.until(lambda: fleet.seeds("main/second/"))
    assert not fleet.seeds("main/weak/")
    assert [(it.candidate, it.verdict) for it in fleet.shown(job).gates] == [("weak", "failed"), ("second", "passed")]
    assert [net.name for net in curve] == ["first", "second"]
    assert curve[1].rows >= 50 and curve[1].gpu_hours > 0
