"""Real workers, with copies of a store, changes of net and retractions."""

import shutil

import pytest

import katafleet
from katafleet.configs import parse_config
from katafleet.storage import DamagedObject, Jobs, ProgressReader, announce_net, keys, open_store, reconcile
from katafleet.storage.data.audit import confirm_games
from katafleet.storage.data.retracting import settle
from katafleet.storage.lanes.retractions import RetractionLog
from katafleet.storage.records.origins import Selection
from katafleet.worker.games import GameMaker
from katafleet.worker.games.forks import ForkPool
from katafleet.worker.games.record import stints_of
from katafleet.worker.lane.fork_exchange import ForkExchange
from katafleet.worker.verify import verify
from tests.worker.games.fake_search import finish, leave_forks
from tests.worker.lane.driving import CONFIG, net_file, records, start_job

LONG = ("maxMovesPerGame=40", "maxVisits=12")


def play_some(start, store, job, games=1, **options):
    """Plays until that many more games are committed, and leaves saved games."""
    running = start(store, Jobs(store).get(job.id), **options)
    running.until(lambda status: status.committed_games >= games)
    running.stop()
    return running.worker.status()


def test_two_copies_of_a_store_repeat_no_new_game(store, start, tmp_path):
    job = start_job(store, seed=None, games=100_000)
    play_some(start, store, job)
    before, live = records(store).keys(), ProgressReader(store, job.id).read().saved_games
    copy = open_store(str(shutil.copytree(store.url, tmp_path / "copy")))
    for each in (store, copy):
        play_some(start, each, job, games=3 * live + 4)
    assert len((records(store).keys() & records(copy).keys()) - before) <= live


def test_a_run_is_not_confirmed_if_a_backup_has_files_without_their_commits(store, start, tmp_path):
    job = start_job(store, *LONG, seed=None, games=100_000)
    while not ProgressReader(store, job.id).read().saved_games:  # only a saved game is played again
        play_some(start, store, job)
    shutil.copytree(store.root / keys.FLEET, tmp_path / "fleet")  # the backup copies this folder first
    play_some(start, store, job, games=12)
    shutil.rmtree(store.root / keys.FLEET)
    shutil.copytree(tmp_path / "fleet", store.root / keys.FLEET)
    announce_net(store, job.id, "second", net_file(2))  # or the games might end as before, in the very same files
    job = katafleet.change(store.url, job.name, games=ProgressReader(store, job.id).read().games + 5)
    assert start(store, job).outcome() == "finished"
    with pytest.raises(DamagedObject, match="is in no commit, and repeats a game"):
        confirm_games(store, Jobs(store).get(job.id))


@pytest.mark.parametrize("when", ["while they are saved", "once they are committed"])
def test_a_retraction_reaches_the_games_that_another_node_and_net_finish(store, start, when):
    job = start_job(store, *LONG, "forkGameProb=0.5", "earlyForkGameProb=0", "commitRows=1", name="main")
    play_some(start, store, job, games=6, node="bad")
    announce_net(store, job.id, "first", net_file(2))
    if when == "while they are saved":
        katafleet.retract(store.url, node="bad", yes=True)
    resumed = play_some(start, store, job, games=12, node="good").resumed_games
    assert bool(resumed) == (when == "once they are committed")
    if resumed:
        assert katafleet.retract(store.url, node="bad", yes=True).nodes["good"] > 0
    settle(store)

    kept = [entry for entry in katafleet.list_data(store.url) if not entry.retracted]
    assert {origin["node"] for entry in kept for origin in entry.origins} == {"good"}
    rows = list(katafleet.read_rows(store.url))
    assert not any(it["globalTargetsNC"][:, 49:51].any() for it in rows)
    assert sum(map(len, rows)) == katafleet.get_job(store.url, "main").rows > 0
    stats = katafleet.data_stats(store.url)
    assert [(net.name, net.gpu_hours > 0) for net in stats.nets] == [("first", True)] * 2
    assert (len({net.sha256 for net in stats.nets}), verify(store.url).problems) == (2, [])


@pytest.mark.parametrize("processes", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_games_that_are_live_at_a_retraction_are_replaced_and_the_job_gets_all_its_games(store, start, processes):
    job = start_job(store, *LONG, f"gameProcesses={processes}", games=10_000, name="main")
    running = start(store, job)
    running.until(lambda status: status.committed_games)
    katafleet.retract(store.url, job="main", yes=True)
    seen = running.worker.status().committed_games
    running.until(lambda status: status.committed_games > seen + 8)
    running.stop()
    settle(store)
    games = katafleet.get_job(store.url, "main").games + 6
    job = katafleet.change(store.url, "main", games=games)
    assert start(store, Jobs(store).get(job.id)).outcome() == "finished"
    assert (confirm_games(store, reconcile(store, job.id).job)[0], len(records(store))) == (games, games)
    assert verify(store.url).problems == []


def test_the_forks_of_retracted_games_are_not_played(store):
    config = parse_config(CONFIG, ["forkGameProb=0.5"])
    leaving, taking = (ForkExchange(store, config, ForkPool.empty(config, 1), workers=1) for _ in range(2))
    maker = GameMaker(config)
    for net in ("bad", "good"):
        for seed in range(6):
            leave_forks(finish(maker.new(seed), net=net), leaving.pool)
        leaving.pool.note_committed(range(6))
        leaving.hand_over()
    retractions = RetractionLog(store)
    retractions.add(Selection(net="bad"), restores=False, above=0)
    taking.take_for(100, retractions.known)
    forks = list(iter(taking.pool.take, None))
    assert {stint.origin.net for fork in forks for stint in fork.stints} == {"good"}

    saved = maker.new(9, forks[0]).save()
    assert not retractions.known.spoiled_by(stints_of(saved))
    retractions.add(Selection(net="good"), restores=False, above=0)
    assert retractions.known.spoiled_by(stints_of(saved)) == 2
