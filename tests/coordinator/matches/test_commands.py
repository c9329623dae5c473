"""`katafleet match` and `katafleet gatekeeper`, as users call them."""

import json
import re
import signal
from contextlib import ExitStack

import pytest

from katafleet import nn
from katafleet.storage import keys
from tests.bad_outputs import net_file_bad_everywhere
from tests.coordinator.clusters import Katafleet
from tests.coordinator.fleet import game_hashes, verified
from tests.coordinator.test_run import wait_for_saved_games
from tests.match_nets import GATE, gate_file, put_net, sound_net, weak_net
from tests.position_files import position_line
from tests.support import DATA, in_process, katafleet

SLOW = {"maxVisits": 20, "commitSeconds": 0.5}


def gatekeeper(folder, **keys):
    folders = {"test-models": "new", "accepted-models": "models", "rejected-models": "bad", "sgf-output": "sgf"}
    flags = [word for flag, name in folders.items() for word in (f"-{flag}-dir", folder / name)]
    return ["gatekeeper", *flags, "-config", gate_file(folder / "gate.cfg", **keys), "--no-ray"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.slow
def test_the_gatekeeper_sorts_nets_as_they_come_and_writes_katagos_folders(tmp_path):
    new, once = tmp_path / "new", [*gatekeeper(tmp_path), "-quit-if-no-nets-to-test"]
    assert katafleet(*once).returncode == 0
    assert names(new) == names(tmp_path / "models") == []

    put_net(new, "s1", weak_net("s1"), modified=2000)
    first = katafleet(*once, "-required-candidate-win-prop", 0, "-selfplay-dir", tmp_path / "selfplay")
    assert "s1 passed its gate against random" in first.stdout
    assert (tmp_path / "models/s1/model.bin.gz").stat().st_mtime == 2000
    assert names(tmp_path / "selfplay/s1") == ["sgfs", "tdata", "vadata"]

    put_net(new, "s0", sound_net("s0"), modified=1000)
    put_net(new, "s2", sound_net("s2"), modified=3000)
    put_net(new, "s3", net_file_bad_everywhere(nn.random_net("tiny", 2)), modified=4000)
    put_net(new, "cut", sound_net("cut")[:500])
    with Katafleet(tmp_path, *once[:-1]) as watching:
        lines = [watching.process.stdout.readline() for _ in range(3)]
        (tmp_path / "loose").write_bytes(weak_net("s4"))
        (tmp_path / "loose").rename(new / "s4.bin.gz")
        lines.append(watching.process.stdout.readline())
        assert watching.end(signal.SIGTERM)[0] == 0
        assert watching.messages().count("passed over") == 1
    assert re.match("s3 failed its gate against s1: the net s3 is withdrawn", lines[0])
    assert re.match(r"s2 passed its gate against s1: \d+ to 0 in", lines[1])
    assert lines[2] == "s0 is rejected unplayed, since it is older than s2\n"
    assert re.match(r"s4.bin.gz failed its gate against s2: 0 to \d+ in", lines[3])
    assert [names(tmp_path / name) for name in ("new", "models", "bad")] == [
        ["cut"],
        ["s1", "s2"],
        ["s0", "s3", "s4.bin.gz"],
    ]
    assert re.fullmatch(r"([0-9A-F]{16}\.sgfs )+gatekeeper-[0-9A-F]{16}\.cfg", " ".join(names(tmp_path / "sgf/s2")))
    assert lines[1] in "".join(path.read_text() for path in tmp_path.glob("sgf/log*.log"))
    verified(tmp_path / "sgf")


@pytest.mark.slow
def test_a_stopped_gate_resumes_before_a_newer_net_and_a_verdict_outlives_a_failed_move(tmp_path):
    put_net(tmp_path / "models", "s1", sound_net("s1"), modified=1000)
    put_net(tmp_path / "new", "s2", sound_net("s2"), modified=2000)
    command = [*gatekeeper(tmp_path, **SLOW), "-quit-if-no-nets-to-test", "-required-candidate-win-prop", 0.1]
    with Katafleet(tmp_path, *command) as first:
        observer, job = wait_for_saved_games(tmp_path / "sgf")
        status, output = first.end(signal.SIGINT)
    assert (status, output[:7], names(tmp_path / "new")) == (0, "stopped", ["s2"])

    put_net(tmp_path / "new", "s3", weak_net("s3"), modified=3000)
    (tmp_path / "models/s2").mkdir()
    second = katafleet(*command)
    assert (second.returncode, "which exists" in second.stderr) == (2, True)
    assert re.search(r"resuming \d+ saved games", second.stderr)
    games = game_hashes(tmp_path / "sgf")

    (tmp_path / "models/s2").rmdir()
    (tmp_path / "new/s3/model.bin.gz").unlink()
    assert katafleet(*command).stdout.startswith("s2 passed")
    assert (game_hashes(tmp_path / "sgf"), len(observer.jobs.all())) == (games, 1)
    assert observer.store.exists(keys.verdict_carried_out(job.id))


@pytest.mark.slow
def test_only_the_file_that_was_tested_is_accepted(tmp_path):
    put_net(tmp_path / "models", "s1", sound_net("s1"), modified=1000)
    (tmp_path / "new/batch").mkdir(parents=True)
    for name in ("a", "b"):
        (tmp_path / f"new/batch/{name}.bin.gz").write_bytes(sound_net(name))
    command = [*gatekeeper(tmp_path, **SLOW), "-quit-if-no-nets-to-test", "-required-candidate-win-prop", 0.05]
    with Katafleet(tmp_path, *command) as keeper:
        keeper.wait_until_it_says("testing b.bin.gz")
        (tmp_path / "new/batch/b.bin.gz").write_bytes(net_file_bad_everywhere(nn.random_net("tiny", 2)))
        assert keeper.end()[0] == 0
        assert "b.bin.gz was changed or removed during its gate" in keeper.messages()
    assert (names(tmp_path / "models"), names(tmp_path / "bad")) == (["a.bin.gz", "s1"], ["b.bin.gz"])


def match_command(folder, **keys):
    (folder / "a.bin.gz").write_bytes(sound_net("a"))
    keys = {key: value for key, value in GATE.items() if key != "numGamesPerGating"} | keys
    overrides = ",".join(f"{key}={value}" for key, value in ({"nnModelFile": folder / "a.bin.gz"} | keys).items())
    return ["match", "-config", "match", "-override-config", overrides]


@pytest.mark.slow
def test_a_match_of_three_bots_survives_a_stop_and_is_rated(tmp_path):
    (tmp_path / "weak.bin.gz").write_bytes(weak_net("weak"))
    bots = {"numBots": 3, "botName0": "deep", "botName1": "blind", "nnModelFile2": tmp_path / "weak.bin.gz"}
    bots["maxMovesPerGame"] = 80  # a game that reaches the limit has no result to rate
    (tmp_path / "a.startposes.txt").write_text(position_line(hintLoc=None))
    keys = {
        "maxVisits0": 10**8,
        "maxPlayouts0": 30,
        "numSearchThreads": 8,
        "hintPosesProb": 1,
        "hintPosesDir": tmp_path,
    }
    command = match_command(tmp_path, **bots, **keys, numGamesTotal=24, commitSeconds=0.5)
    command += ["-sgf-output-dir", tmp_path / "sgf", "-log-file", tmp_path / "log", "--json", "--no-ray"]
    with Katafleet(tmp_path, *command) as first:
        wait_for_saved_games(tmp_path / "sgf")
        stopped = json.loads(first.end(signal.SIGTERM)[1])
    assert (stopped["state"], stopped["saved_games"] > 0) == ("stopped", True)

    done = json.loads(katafleet(*command).stdout)
    assert (done["state"], done["resumed"], done["games"]) == ("finished", True, 24)
    assert [(bot["name"], bot["games"]) for bot in done["bots"]] == [("deep", 16), ("blind", 16), ("weak.bin.gz", 16)]
    assert verified(tmp_path / "sgf")["games"] == 24
    assert "resuming run-1" in (tmp_path / "log").read_text()
    assert (tmp_path / "log").read_text().count("numSearchThreads") == 2  # once for each command
    records = "".join(path.read_text() for path in tmp_path.glob("sgf/*.sgfs"))
    assert records.count("bTimeUsed=") == records.count(";B[cc];W[db];") == 24
    rated = json.loads(in_process("rate", tmp_path / "sgf", "--json").stdout)
    assert (rated["games"] + rated["unknown_results"], len(rated["players"])) == (24, 3)


def test_matches_that_share_a_folder_each_play_their_own_games(tmp_path):
    command = [*match_command(tmp_path, numGamesTotal=4), "-sgf-output-dir", tmp_path / "sgf", "--no-ray", "--json"]
    with ExitStack() as stack:
        commands = [[*command, "-override-config", f"botName1={name}"] for name in ("same", "same", "other")]
        ends = [it.end() for it in [stack.enter_context(Katafleet(tmp_path, *each)) for each in commands]]
    assert [(status, json.loads(output)["games"]) for status, output in ends] == [(0, 4)] * 3
    records = "".join(path.read_text() for path in tmp_path.glob("sgf/*.sgfs"))
    assert (records.count("[same]"), records.count("[other]"), verified(tmp_path / "sgf")["games"]) == (8, 4, 12)


@pytest.mark.parametrize("name", ["match", "match-limits"])
def test_games_with_no_chance_in_them_are_katagos_move_for_move_and_note_for_note(tmp_path, name):
    def games(paths):
        lines = (line for path in paths for line in path.read_text().splitlines())
        return sorted(re.sub(r"gameHash=\w+|TimeUsed=[\d.e-]+|-(?=0\.0 )", "", line) for line in lines)

    result = katafleet("match", "-config", f"{name}/match.cfg", "-sgf-output-dir", tmp_path, "--no-ray", cwd=DATA)
    assert games(tmp_path.glob("*.sgfs")) == games([DATA / name / "games.sgfs"]), result.stderr


def test_a_match_with_no_folder_prints_its_score_and_keeps_nothing(tmp_path):
    result = katafleet(*match_command(tmp_path, numGamesTotal=2, nnModelFile1="/dev/null"), "--no-ray", cwd=tmp_path)
    assert re.match(r"match finished: 2 games.*\nBOT.*\na.bin.gz +2 .*\nrandom +2 .*\n$", result.stdout), result.stderr
    assert names(tmp_path) == ["a.bin.gz"]


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (match_command, ["-override-config", "antiMirror1=true"], "does not implement anti-mirror"),
        (match_command, ["-override-config", "nnModelFile1=absent.bin.gz"], "does not exist"),
        (match_command, ["-log-file", "absent/log"], "cannot write the log"),
        (match_command, ["-sgf-output-dir", "sgf", "-override-config", "hintPosesProb=1,hintPosesDir=no"], "it\n"),
        (gatekeeper, ["-override-config", "hintPosesProb=1,hintPosesDir=absent"], "absent.*Correct it\n"),
        (gatekeeper, ["-required-candidate-win-prop", "55"], "from 0 to 1"),
        (gatekeeper, ["-accepted-models-dir", "new/good"], "overlap"),
        (gatekeeper, ["-test-models-dir", "s3://bucket/new"], "give a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, command, flags, message):
    result = in_process(*command(tmp_path), *flags, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(rf"error: .*{message}.*", result.stderr, re.DOTALL)
    assert len(names(tmp_path)) == 1
