"""`job submit --gate --rate` and a match job, under `serve` with one worker for them all."""

import json

import pytest

from tests.coordinator.clusters import Katafleet, wait_for
from tests.coordinator.fleet import Observer, set_flags, verified
from tests.match_nets import gate_file, put_net, sound_net, weak_net
from tests.support import in_process


@pytest.mark.slow
def test_a_weak_net_never_plays_selfplay_and_the_job_says_why_it_waits(tmp_path):
    store, models, gate = tmp_path / "store", tmp_path / "models", gate_file(tmp_path / "gate.cfg")
    put_net(models, "first", sound_net("first"))
    flags = ["--gate", gate, "--gate-win-prop", 0.1, "--rate-config", gate, "--rows-per-net", 50, *set_flags()]
    assert in_process("job", "submit", "main", "--store", store, "--model", models, *flags).returncode == 0
    observer = Observer(store)

    def shown():
        return next(
            job
            for job in json.loads(in_process("status", "--store", store, "--json").stdout)["jobs"]
            if job["name"] == "main"
        )

    with Katafleet(tmp_path, "serve", "--store", store, "--dashboard", "0") as serve:
        serve.wait_until_it_says("main plays the net first")
        put_net(models, "weak", weak_net("weak"))
        serve.wait_until_it_says("main may play 50 more rows, since a candidate has not passed")
        wait_for(lambda: "not passed the gate" in shown()["note"], "the status to say so")

        put_net(models, "second", sound_net("second"))
        curve = wait_for(lambda: shown()["elo_curve"], "a rating")
        wait_for(lambda: list(store.glob("main/second/tdata/*.npz")), "rows of the net that passed")

        overrides = ["--set", f"nnModelFile={models / 'first'}", "--set", "bSizes=5", "--set", "maxVisits=4"]
        assert (
            in_process(
                "job", "submit", "duel", "--store", store, "--config", "match", "--games", 4, *overrides
            ).returncode
            == 0
        )
        observer.wait_until_over(observer.jobs.find("duel"))
        text = in_process("status", "--store", store).stdout
    assert sorted(path.name for path in (store / "main").iterdir()) == ["first", "second"]
    assert [(gate["candidate"], gate["verdict"]) for gate in shown()["gates"]] == [
        ("weak", "failed"),
        ("second", "passed"),
    ]
    assert [net["name"] for net in curve] == ["first", "second"]
    assert curve[1]["rows"] >= 50 and curve[1]["gpu_hours"] > 0
    assert "weak failed its gate against first" in text and "Elo from first" in text and "first-0 has" in text
    rated = json.loads(in_process("rate", store, "--job", "main", "--json").stdout)
    assert {player["name"] for player in rated["players"]} == {"first", "second", "weak"}
    verified(store)
