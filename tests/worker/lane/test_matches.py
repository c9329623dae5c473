"""Real workers on matches and gates."""

import re

import pytest

from katafleet import nn
from katafleet.configs import load_config
from katafleet.coordinator.matches.specs import named_after
from katafleet.storage import (
    BASELINE,
    CANDIDATE,
    BotNet,
    JobReader,
    Jobs,
    JobSpec,
    MatchSpec,
    ProgressReader,
    withdrawal_of,
)
from katafleet.storage.mirror.mirror import open_mirror
from katafleet.worker.verify import verify
from tests.bad_outputs import net_file_bad_after_a_pass, net_file_bad_everywhere
from tests.match_nets import gate_file, sound_net, weak_net
from tests.storage.doubles import submit_match
from tests.worker.lane.driving import assert_exactly, has_played


@pytest.fixture
def submit(store, tmp_path):
    def submit_job(*files, share=None, **keys):
        config = load_config(str(gate_file(tmp_path / "gate.cfg", storePollSeconds=0.05, **keys)), kind="gatekeeper")
        nets = tuple(BotNet.of(name, data) for name, data in zip(("old", "new"), files, strict=True))
        match = MatchSpec(nets=nets, purpose="match" if share is None else "gate", required_share=share)
        spec = JobSpec(
            name="test", config_text=named_after(config, nets).to_text(), games=config.match.games, match=match
        )
        return submit_match(store, spec.replace(seed=7), files)  # with a seed, a test can tell each ticket's game

    return submit_job


def progress(store, job):
    return ProgressReader(store, job.id).read()


@pytest.mark.slow
def test_a_match_that_is_stopped_and_shared_counts_each_game_once(store, start, submit):
    nets = sound_net("old"), nn.net_bytes(nn.random_net("tiny", 5))
    job = submit(*nets, maxVisits=100, numGamesPerGating=12, gameProcesses=1)
    first = start(store, job)
    first.until(has_played(30))
    assert first.stop() == "stopped"
    saved = progress(store, job).saved_games
    others = [start(store, job, workers=2) for _ in range(2)]
    assert [running.outcome() for running in others] == ["finished"] * 2
    assert sum(running.worker.status().resumed_games for running in others) == saved > 0
    assert_exactly(store, job, 12)
    text = "".join(store.get(it.key).decode() for it in store.list(job.folder) if it.key.endswith(".sgfs"))
    assert text.count("PB[old]PW[new]") == text.count("PB[new]PW[old]") == 6
    won = len(re.findall(r"PB\[new\].*RE\[B|PW\[new\].*RE\[W", text))
    assert (progress(store, job).tally.games, progress(store, job).tally.wins(CANDIDATE)) == (12, won)


@pytest.mark.parametrize(("old", "new", "verdict"), [(sound_net, weak_net, "failed"), (weak_net, sound_net, "passed")])
@pytest.mark.slow
def test_a_gate_ends_once_its_verdict_is_sure_and_leaves_a_sound_store(
    store, start, submit, tmp_path, old, new, verdict
):
    job = submit(old("old"), new("new"), share=0.5, numGamesPerGating=2000, maxMovesPerGame=10)
    assert start(store, job).outcome() == "finished"
    found = progress(store, job)
    assert (JobReader(store).read(job.id).verdict, found.is_closed) == (verdict, True)
    assert found.tally.points(BASELINE if verdict == "failed" else CANDIDATE) == found.games
    assert 1000 <= found.games < 2000
    assert (verify(store.url).games, verify(store.url).problems) == (found.games, [])
    with open_mirror(store, tmp_path / "mirror") as mirror:
        assert mirror.update().problems == []


@pytest.mark.parametrize("spoil", [net_file_bad_everywhere, net_file_bad_after_a_pass])
@pytest.mark.parametrize(("bad", "verdict"), [(CANDIDATE, "failed"), (BASELINE, None)])
def test_a_net_that_cannot_play_is_withdrawn_and_ends_its_gate(store, start, submit, spoil, bad, verdict):
    files = [weak_net("passes")] * 2
    files[bad] = spoil(nn.random_net("tiny", 2))
    job = submit(*files, share=0.5)
    assert start(store, job).outcome() == "cancelled"
    job = Jobs(store).get(job.id)
    assert (job.broken_net.bots, JobReader(store).read(job.id).verdict) == ((bad,), verdict)
    assert [bool(withdrawal_of(store, net.sha256, None)) for net in job.spec.match.nets] == [bad == 0, bad == 1]
