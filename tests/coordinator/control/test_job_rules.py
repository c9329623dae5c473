"""How a job ends by its rows, and how its gates are scheduled, on a fake cluster and clock."""

import pytest

import katafleet
from katafleet.common import clock
from katafleet.storage import StoreUnavailable, last_commit
from katafleet.storage.lanes.tickets import first_own_ticket
from tests.coordinator.fake_cluster import KEYS, FakeCluster
from tests.coordinator.fake_engine import LONG, moves_of
from tests.match_nets import gate_file, put_net, sound_net
from tests.support import in_process


@pytest.fixture
def fleet(fake_fleet):
    return fake_fleet


def games_started(fleet, job):
    lanes = fleet.progress(job).lanes
    return sum(last_commit(fleet.store, job, lane).received_below - first_own_ticket(lane) for lane in lanes)


@pytest.mark.parametrize(("gpus", "rows"), [(1, 700), (4, 700), (4, 20_000), (3, 1)])
def test_a_job_of_rows_finishes_every_game_that_it_starts_and_starts_few_too_many(fleet, gpus, rows):
    fleet.cluster.add_node(gpus)
    fleet.serve()
    job = fleet.submit("job", {"gamesInFlight": 160}, rows=rows, seed=1)
    fleet.until_over(job)
    lengths = [moves_of(seed) for seed in fleet.seeds()]
    assert len(lengths) == games_started(fleet, job)
    assert rows <= sum(lengths) <= 1.5 * rows + gpus * LONG


def test_a_job_of_rows_finishes_its_games_through_a_pause_and_a_kill_after_it_has_its_rows(fleet):
    node = fleet.cluster.add_node(gpus=2)
    fleet.serve()
    job = fleet.submit("job", {"gamesInFlight": 40, "commitSeconds": 1})
    fleet.until(lambda: fleet.progress(job).saved_games)
    katafleet.pause(fleet.url, "job")
    fleet.until(lambda: not fleet.cluster.actors())
    before = fleet.progress(job)
    assert katafleet.change(fleet.url, "job", rows=max(1, before.rows)).state == "paused"
    katafleet.resume(fleet.url, "job")
    fleet.until(lambda: fleet.nodes_of(job))
    fleet.cluster.actors(node)[0].kill()
    fleet.until_over(job)
    assert len(set(fleet.seeds())) == len(fleet.seeds()) == before.games + before.saved_games


def test_a_job_of_games_that_is_given_rows_instead_ends_with_them(fleet):
    fleet.cluster.add_node(gpus=2)
    fleet.serve()
    job = fleet.submit("job", {"gamesInFlight": 40}, games=10_000)
    fleet.until(lambda: fleet.progress(job).games)
    rows = katafleet.change(fleet.url, "job", rows=fleet.progress(job).rows + 3000).rows_wanted
    fleet.until_over(job)
    assert rows <= fleet.progress(job).rows < rows + 1000


def test_a_coordinator_completes_a_change_whose_command_was_killed(fleet, monkeypatch):
    fleet.cluster.add_node(gpus=2)
    fleet.serve()
    job = fleet.submit("job", {"gamesInFlight": 40}, games=10_000)
    fleet.until(lambda: fleet.progress(job).games)
    games = fleet.progress(job).games + 60
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(clock, "sleep", lambda seconds: 1 / 0)
        katafleet.change(fleet.url, "job", games=games)
    fleet.until_over(job)
    assert len(set(fleet.seeds())) == len(fleet.seeds()) == games


def gated_job(fleet, folder, games=20, **options):
    put_net(folder / "models", "first", sound_net("first"))
    overrides = [f"{key}={value}" for key, value in KEYS.items()]
    gate = gate_file(folder / "gate.cfg", numGamesPerGating=games)
    katafleet.submit(fleet.url, "main", model=folder / "models", gate=gate, overrides=overrides, **options)
    return fleet.jobs.find("main")


def test_each_failed_gate_grants_one_more_allowance_of_rows(fleet, tmp_path):
    job = gated_job(fleet, tmp_path, rows_per_net=200)
    fleet.cluster.add_node()
    serving = fleet.serve()

    def rows_at_the_cap():
        fleet.until(lambda: fleet.shown(job).state == "capped" and not fleet.cluster.actors())
        return fleet.progress(job).rows

    for number in (1, 2):
        before = rows_at_the_cap()
        put_net(tmp_path / "models", f"weak{number}", sound_net(f"weak{number}"))
        fleet.until(lambda before=before: fleet.progress(job).rows > before)
        assert 200 <= rows_at_the_cap() - before < 300
    before = rows_at_the_cap()
    serving.stop()
    fleet.store.delete("_fleet/ended.json")
    fleet.serve()
    fleet.clock.sleep(60)
    assert rows_at_the_cap() == before
    assert not [it for it in fleet.store.folders("main/") if "weak" in it]


def test_an_open_gate_follows_its_jobs_priority_until_it_is_given_its_own(fleet, tmp_path):
    job = gated_job(fleet, tmp_path, games=1000)
    fleet.cluster.add_node()
    fleet.serve()
    fleet.until(lambda: fleet.nodes_of(job))
    put_net(tmp_path / "models", "second", sound_net("second"))
    gate = fleet.until(lambda: fleet.jobs.all()[1:])[0]
    katafleet.change(fleet.url, "main", priority=5)
    fleet.clock.sleep(30)
    fleet.until_more_games(gate)
    assert katafleet.get_job(fleet.url, gate.name).priority == 5
    assert katafleet.change(fleet.url, gate.name, priority=0).priority == 0
    fleet.until(lambda: fleet.nodes_of(job))


def test_the_runs_of_a_job_play_its_gate_on_one_gpu_and_serve_leaves_it_alone(fleet, tmp_path):
    job = gated_job(fleet, tmp_path, games=8)
    job = fleet.jobs.update(job.id, lambda it: it.replace(spec=it.spec.replace(named_run=True)))
    katafleet.change(fleet.url, "main", gate=gate_file(tmp_path / "all.cfg", gamesInFlight=20))
    clusters = [FakeCluster() for _ in range(3)]
    for cluster in (fleet.cluster, *clusters):
        cluster.add_node()
    fleet.serve()
    for cluster in clusters:
        fleet.serve(job, cluster)
    fleet.until(lambda: fleet.seeds("main/first/"))
    put_net(tmp_path / "models", "second", sound_net("second"))

    def jobs_in_play():
        return sorted(actor.order.spec.job_id for cluster in clusters for actor in cluster.actors())

    fleet.until(lambda: jobs_in_play() == [1, 1, 2])
    fleet.until(lambda: fleet.seeds("main/second/"))
    assert ([it.name for it in fleet.jobs.all()], fleet.cluster.actors()) == (["main", "main/gate-1"], [])


def test_job_wait_outlasts_an_outage_and_says_how_the_job_ended(fleet, monkeypatch):
    job, other = fleet.submit("job", games=30), fleet.submit("other", priority=-1)
    late = in_process("job", "wait", "job", "--store", fleet.url, "--timeout", 5)
    assert (late.returncode, late.stderr) == (1, "error: job is still active after 5 s\n")
    fleet.cluster.add_node()
    fleet.serve()
    exists, began = fleet.store.exists, clock.monotonic()

    def exists_or_fails(key):
        if 3 < clock.monotonic() - began < 10:
            raise StoreUnavailable("it is down")
        return exists(key)

    monkeypatch.setattr(fleet.store, "exists", exists_or_fails)
    ended = katafleet.wait(fleet.url, "job")
    assert (ended.state, ended.games, len(fleet.seeds(job.folder))) == ("finished", 30, 30)
    for act, code, text in ((katafleet.drain, 0, "other is drained\n"), (katafleet.cancel, 1, "other is cancelled\n")):
        act(fleet.url, other.name)
        result = in_process("job", "wait", "other", "--store", fleet.url)
        assert (result.returncode, result.stdout) == (code, text)
