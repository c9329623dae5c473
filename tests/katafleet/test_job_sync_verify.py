"""The commands that need only a store."""

import json
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from katafleet.cli import build_app
from katafleet.common.errors import InputError
from katafleet.storage import open_store
from tests.storage.real_games import commit_games, new_lane, rows_of
from tests.support import DATA

NET = DATA / "nets" / "tiny-v11-res-mish.bin.gz"


def invoke(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


def test_a_job_is_submitted_steered_and_listed(tmp_path):
    def job(*arguments):
        return json.loads(invoke("job", *arguments, "--store", tmp_path, "--json").stdout)

    name = "[b]<i>main</i>"
    submitted = job("submit", name, "--model", NET, "--games", 50, "--gpus", 4, "--set", "maxVisits=20")
    assert (submitted["state"], submitted["games_wanted"], submitted["model"]) == ("active", 50, str(NET))
    assert job("submit", name, "--games", 7, "--if-absent") == submitted
    with pytest.raises(InputError, match="already has a job"):
        job("submit", name)
    assert [job(verb, name)["state"] for verb in ("pause", "pause", "resume")] == ["paused", "paused", "active"]
    assert job("set", name, "--gpus", 2, "--priority", -1)["gpus"] == 2
    assert job("set", name, "--all-gpus")["gpus"] is None
    assert job("cancel", name)["state"] == "cancelled"
    assert [(listed["name"], listed["priority"]) for listed in job("list")] == [(name, -1)]
    assert invoke("job", "list", "--store", tmp_path).stdout.splitlines()[1].startswith(f"{name}  cancelled  0 of 50")
    with pytest.raises(InputError, match="already cancelled"):
        job("resume", name)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["submit", "a", "--model", "typo.bin.gz"], "typo.bin.gz"),
        (["submit", "a", "--model", __file__], "test_job"),
        (["submit", "a", "--set", "maxVisit=3"], "maxVisits"),
        (["submit", "a", "--games", "0"], "--games"),
        (["pause", "typo"], "no job named 'typo'"),
        (["set", "a"], "what to change"),
    ],
)
def test_a_mistake_is_named_and_makes_no_job(tmp_path, arguments, named):
    open_store(str(tmp_path), create=True)
    with pytest.raises(InputError, match=named):
        invoke("job", *arguments, "--store", tmp_path)
    assert json.loads(invoke("job", "list", "--store", tmp_path, "--json").stdout) == []


def test_verify_and_sync_exit_with_1_on_a_problem(tmp_path):
    store = open_store(str(tmp_path / "store"), create=True)
    _, rows = commit_games(new_lane(store), 1)
    result = invoke("verify", store.url, "--json")
    wanted = {"games": 3, "rows": rows_of(1), "files": 1, "duplicate_games": 0, "problems": []}
    assert (result.exit_code, wanted.items() <= json.loads(result.stdout).items()) == (0, True)
    store.put(rows, b"damaged")
    for result in (invoke("verify", store.url), invoke("sync", store.url, tmp_path / "mirror")):
        assert (result.exit_code, rows in result.output) == (1, True)


def test_sync_watches_until_it_is_stopped(tmp_path):
    store = open_store(str(tmp_path / "store"), create=True)
    lane = new_lane(store)
    arguments = ["sync", store.url, tmp_path / "mirror", "--watch", "--interval", "0.05", "--json"]
    with subprocess.Popen([sys.executable, "-m", "katafleet", *arguments], stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["rows"] == 0
            commit_games(lane, 1)
            assert json.loads(process.stdout.readline())["rows"] == rows_of(1)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
