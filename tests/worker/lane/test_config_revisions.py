"""Real workers whose job is changed while they play."""

import re

import numpy as np

import katafleet
from katafleet.configs import parse_config
from katafleet.storage import Batch, Holder, Jobs, Lane, ProgressReader, announce_net, last_commit
from katafleet.storage.lanes.recovery import saved_games
from katafleet.worker.verify import verify
from tests.worker.lane.driving import assert_exactly, game_hash, has_played, net_file, records, start_job

LONG = ("bSizes=7", "dataBoardLen=7")
"""Overrides for longer games. On 5x5, a game may be over before a test can catch it."""


def games_by_config(store):
    """Returns each game's record, and the config that is recorded for its file, by the game's hash."""
    return {
        re.search(r"gameHash=(\w+)", line)[1]: (line, parse_config(store.get(entry.config).decode()))
        for entry in katafleet.list_data(store.url)
        for line in store.get(entry.records).decode().splitlines()
    }


def visits_of(line):
    return {int(visits) for visits in re.findall(r" v=(\d+)", line)}


def saved_tickets(store, job):
    return {
        ticket for lane in ProgressReader(store, job.id).read().lanes for ticket in last_commit(store, job, lane).saved
    }


def begun_games(store, job):
    return {game_hash(job, ticket) for ticket in saved_tickets(store, job)} | records(store).keys()


def play_to_the_end(start, store, job):
    """Starts a new worker whenever one ends, as a coordinator does, until the job is finished. Returns their number."""
    outcomes = []
    while "finished" not in outcomes:
        outcomes.append(start(store, job).outcome())
        assert len(outcomes) < 5, outcomes
    return len(outcomes)


def test_live_games_finish_as_they_began_beside_new_ones_and_each_file_names_its_config(store, start, hold):
    job = start_job(store, *LONG, seed=1, name="main", games=10_000)
    hold.at(moves=12)
    worker = start(store, job)
    worker.until(has_played(12))
    katafleet.change(store.url, "main", overrides=["maxVisits=20", "bSizes=4", "nnRandomize=false"])
    assert worker.outcome() == "stopped"
    old, live = begun_games(store, job), len(saved_tickets(store, job))
    assert live
    hold.release()

    second = start(store, job)
    assert second.outcome() == "stopped"  # once the last 7x7 game is in, the net need no longer have room for one
    assert (second.worker.status().resumed_games, second.worker.status().counters.bad_saves) == (live, 0)
    games = katafleet.change(store.url, "main", games=len(records(store)) + 6).games_wanted
    assert play_to_the_end(start, store, job) == 1
    assert (verify(store.url).games, verify(store.url).problems) == (games, [])
    for game, (line, config) in games_by_config(store).items():
        size, visits = (7, 6) if game in old else (4, 20)
        assert (f"SZ[{size}]" in line, visits_of(line)) == (True, {visits})
        assert (config.frame, config.search.max_visits) == (size, visits)


def test_an_old_game_searches_just_as_it_would_have_without_the_change(store, start, hold):
    def rows_after(name, *overrides):
        job = start_job(store, *LONG, "gamesInFlight=1", "nnCacheSizePowerOfTwo=-1", name=name, games=1, seed=1)
        saved = saves.get("first")
        if saved is None:
            hold.at(moves=3)
            worker = start(store, job)
            worker.until(has_played(3))
            worker.stop()
            hold.release()
            saves["first"] = saved_games(store, job, last_commit(store, job, 0))
        else:
            lane = Lane.take(store, job, Holder.new(), 100)
            lane.claim(1)
            lane.commit(Batch(live=saved), release=True)
        katafleet.change(store.url, name, overrides=overrides)
        play_to_the_end(start, store, job)
        (rows,) = katafleet.read_rows(f"{store.url}/{name}")
        return rows.arrays

    saves = {}
    unchanged = rows_after("unchanged")
    changed = rows_after("changed", "maxVisits=50", "cpuctExploration=5", "nnRandomize=false", "rootNoiseEnabled=true")
    assert all(np.array_equal(unchanged[name], changed[name]) for name in unchanged)


def test_a_worker_that_adopts_games_of_a_config_revision_that_it_lacks_restarts(store, start, hold):
    job = start_job(store, *LONG, seed=1, name="main", games=6)
    hold.at(moves=8)
    worker = start(store, job)
    worker.until(has_played(8))
    worker.stop()
    hold.release()
    old = begun_games(store, job)
    katafleet.change(store.url, "main", overrides=["maxVisits=9"])
    assert start(store, job, lane=1).outcome() == "stopped"
    play_to_the_end(start, store, job)
    assert_exactly(store, job, 6)
    assert {game for game, (line, _) in games_by_config(store).items() if visits_of(line) == {6}} == old


def test_the_random_nets_live_games_start_again_once_the_job_has_a_model(store, start, hold, tmp_path):
    job = start_job(store, *LONG, seed=1, name="main", games=4, net=False)
    announce_net(store, job.id, "random", net_file(1))
    hold.at(moves=8)
    worker = start(store, job)
    worker.until(has_played(8))
    katafleet.change(store.url, "main", model=tmp_path)
    assert worker.outcome() == "stopped"
    hold.release()
    live = {game_hash(job, ticket) for ticket in saved_tickets(store, job)}
    announce_net(store, job.id, "trained", net_file(2))
    play_to_the_end(start, store, job)
    assert_exactly(store, job, 4)
    assert live and all("PB[trained]" in games_by_config(store)[game][0] for game in live)


def test_a_drain_finishes_the_live_games_of_every_lane_and_starts_none(store, start, hold):
    job = start_job(store, *LONG, seed=1, name="main")
    hold.at(moves=8)
    workers = [start(store, job) for _ in range(2)]
    for worker in workers:
        worker.until(has_played(8))
    katafleet.pause(store.url, "main")
    assert [worker.outcome() for worker in workers] == ["paused"] * 2
    begun = begun_games(store, job)
    assert all(head.saved_games for head in ProgressReader(store, job.id).read().lanes.values())
    hold.release()
    katafleet.change(store.url, "main", rows_per_net=1)
    assert katafleet.drain(store.url, "main").state == "draining"
    assert start(store, job).outcome() == "drained"
    assert games_by_config(store).keys() == begun
    assert (katafleet.drain(store.url, "main").state, verify(store.url).problems) == ("drained", [])


def test_an_endless_job_that_is_given_an_end_while_it_plays_has_exactly_those_games(store, start, hold):
    job = start_job(store, *LONG, seed=1, name="main")
    hold.at(moves=150)
    worker = start(store, job)
    worker.until(has_played(150))
    assert katafleet.change(store.url, "main", games=40).state == "active"
    assert worker.outcome() == "stopped"
    hold.release()
    play_to_the_end(start, store, job)
    assert (verify(store.url).games, verify(store.url).problems, Jobs(store).get(job.id).state) == (40, [], "finished")
