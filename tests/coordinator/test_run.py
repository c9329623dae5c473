"""`katafleet run` and `katafleet selfplay`, as users call them."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import katafleet as api
from katafleet.common.paths import cache_dir
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.storage import last_commit
from katafleet.storage.lanes.recovery import saved_games
from tests.coordinator.clusters import Katafleet, descendants, is_running, wait_for, workers_under
from tests.coordinator.fleet import SLOW, Observer, add_net, set_flags, settings, verified
from tests.match_nets import gate_file, put_net, sound_net, weak_net
from tests.support import in_process, katafleet


def wait_for_saved_games(store, at_least=1):
    observer = Observer(store)
    job = wait_for(observer.jobs.all, "the job")[-1]
    wait_for(lambda: observer.progress(job).saved_games >= at_least, "saved games", timeout=400)
    return observer, job


def test_with_no_arguments_it_plays_a_random_net_on_a_private_ray_and_leaves_only_the_data(tmp_path):
    home, folder = tmp_path / "home", tmp_path / "work"
    home.mkdir()
    (folder / "configs").mkdir(parents=True)
    for name in ("configs/__init__.py", "nn.py", "worker.py"):
        (folder / name).write_text("raise ImportError('this is the user s own module')")
    environment = os.environ | {"HOME": str(home), "KATAFLEET_CACHE": str(cache_dir())}
    with Katafleet(tmp_path, "run", cwd=folder, env=environment) as run:
        run.wait_until_it_says("playing:")
        processes = descendants(run.process.pid)
        sockets = [socket for process in processes for socket in process.net_connections()]
        addresses = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
        status, output = run.end()
        assert status == 0
        assert "random, untrained net" in run.messages()
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert not any(map(is_running, processes))
    assert not list(home.iterdir())
    assert f"data: {folder}/katafleet-data/random/tdata/" in output
    assert verified(folder / "katafleet-data")["games"] == 32


def test_sigterm_to_every_process_saves_the_games_and_the_same_command_finishes_them(tmp_path):
    store = tmp_path / "store"
    command = ["run", "--store", store, "--games", 4, "--json", *set_flags(**SLOW, gameProcesses=1)]
    with Katafleet(tmp_path, *command) as run:
        observer, job = wait_for_saved_games(store)
        processes = descendants(run.process.pid)
        for process in processes:
            process.terminate()
        status, output = run.end(signal.SIGTERM)
        assert not any(map(is_running, processes))
    stopped = json.loads(output)
    assert (status, stopped["state"]) == (0, "stopped")
    assert stopped["saved_games"] == len(saved_games(observer.store, job, last_commit(observer.store, job, 0))) > 0
    assert stopped["saved_games"] + stopped["games"] == 4

    for change, named in (["--seed", 5], "--seed"), (["--set", "dataBoardLen=7"], "dataBoardLen"):
        refused = in_process(*command, *change)
        assert refused.returncode == 2
        assert f"{named} cannot change" in refused.stderr
        assert "job cancel run-1" in refused.stderr

    result = katafleet(*command, "--no-ray", "--games", 6, "--set", "maxVisits=20")
    assert "maxVisits from 40 to 20; --games from 4 to 6" in result.stderr
    assert f"resuming {stopped['saved_games']} saved games" in result.stderr
    summary = json.loads(result.stdout)
    assert (summary["job"], summary["state"], summary["resumed"], summary["games"]) == ("run-1", "finished", True, 6)
    assert verified(store)["rows"] == summary["rows"]
    first_log, *_, last_log = (path.read_text() for path in sorted(store.glob("log*.log"), key=os.path.getmtime))
    assert "starting run-1" in first_log and "run-1 stopped" in first_log and "run-1 finished: 6 games" in last_log


@pytest.mark.slow
def test_games_of_gumbel_searches_outlive_a_kill_and_a_change_to_puct(tmp_path):
    store = tmp_path / "store"
    keys = set_flags(**SLOW | {"maxVisits": 100}, cheapSearchProb=0.3, useReanalyze="true", reanalyzeProp=0.5)
    command = ["run", "--store", store, "--games", 4, "--no-ray", "--json", *keys]
    gumbel = ["rootGumbelMoves=4", "rootNoiseEnabled=false", "rootDesiredPerChildVisitsCoeff=0"]
    with Katafleet(tmp_path, *command, *(f"--set={it}" for it in gumbel)) as run:
        observer, job = wait_for_saved_games(store, 4)
        wait_for(lambda: last_commit(observer.store, job, 0).number > 3, "some searches")
        run.process.kill()
    result = katafleet(*command)
    assert re.search(r"resuming \d saved game", result.stderr) and "rootGumbelMoves from 4 to 0" in result.stderr
    assert verified(store)["games"] == 4
    files = [dict(np.load(path)) for path in store.glob("**/tdata/*.npz")]
    targets = np.concatenate([it["policyTargetsNCMove"][:, 0] for it in files])
    visits = np.concatenate([it["qValueTargetsNCMove"][:, 2] for it in files])
    assert np.median(np.count_nonzero(visits, axis=1)) <= 4 and ((targets > 0) & (visits == 0)).any()


@pytest.mark.slow
def test_a_killed_worker_or_ray_is_replaced_and_a_killed_run_takes_its_ray_with_it(tmp_path):
    store = tmp_path / "store"
    with Katafleet(tmp_path, "run", "--store", store, "--games", 10**6, "--workers", 2, *set_flags()) as run:
        observer, job = wait_for_saved_games(store)
        observer.wait_until_playing(job, 2)
        before = {worker.gpu: worker.totals.evals for _, worker in observer.workers_of(job)}
        workers_under(run.process.pid)[0].kill()
        wait_for(lambda: sum(worker.restarts for _, worker in observer.workers_of(job)) == 1, "the replacement")
        assert all(worker.totals.evals > before[worker.gpu] for _, worker in observer.workers_of(job))
        processes = descendants(run.process.pid)
        next(process for process in processes if process.name() == "raylet").kill()
        run.wait_until_it_says("a new one resumes from the last commit")
        wait_for(lambda: len(workers_under(run.process.pid)) == 2, "the new Ray's workers")
        observer.wait_for_more_games(job)
        processes += descendants(run.process.pid)
        run.process.kill()
        wait_for(lambda: not any(map(is_running, processes)), "Ray to end")


@pytest.mark.slow
def test_without_ray_and_its_kin_a_seed_repeats_a_run_and_a_second_job_plays_new_games(tmp_path):
    absent = "import sys; sys.modules.update(dict.fromkeys(['ray', 'boto3', 'botocore', 'starlette', 'uvicorn']))"
    start = [sys.executable, "-c", f"{absent}; from katafleet.__main__ import main; main()", "run"]

    def run(store, *flags, **options):
        arguments = ["--store", str(tmp_path / store), "--games", "6", "--seed", "7", *set_flags(), *flags]
        return subprocess.run([*start, *arguments], text=True, check=False, **options or {"capture_output": True})

    def games(store):
        return sorted(
            line for path in tmp_path.glob(f"{store}/random/sgfs/*") for line in path.read_text().split("\n") if line
        )

    assert "--no-ray" in run("a").stderr
    assert run("a", "--no-ray").returncode == run("b", "--no-ray").returncode == 0
    assert games("a") == games("b")

    screen, terminal = pty.openpty()
    second = run("a", "--no-ray", stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    assert second.stdout.startswith("run-2 finished: 6 games")
    assert b"\x1b[" in os.read(screen, 4096)  # the live display
    os.close(screen)
    os.close(terminal)
    assert verified(tmp_path / "a")["games"] == 12


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "absent.bin.gz"], "does not exist"),
        (["--model", "page.bin.gz"], "page.bin.gz"),
        (["--model", "empty"], "there is no net in"),
        (["--backend", "cuda"], "no back end 'cuda'"),
        (["--no-ray", "--workers", "2"], "--no-ray runs one worker"),
        (["--no-ray", "--address", "auto"], "give only one"),
        (["--workers", "9999", "--backend", "onnxruntime"], "at most"),
        (["--address", "head"], "HOST:PORT"),
        (["--set", "maxVisit=5"], "maxVisits"),
        (["--store", "page.bin.gz"], "is a file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, flags, message):
    (tmp_path / "page.bin.gz").write_text("<html>Not found</html>")
    (tmp_path / "empty").mkdir()
    result = in_process("run", *flags, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(rf"error: .*{re.escape(message)}.*", result.stderr, re.DOTALL)
    assert not (tmp_path / "katafleet-data").exists()


def test_a_worker_that_cannot_start_ends_the_run_and_does_not_block_the_mended_command(tmp_path):
    too_large = set_flags(gamesInFlight=16384, maxVisits=1_000_000)
    result = katafleet("run", "--no-ray", "--store", tmp_path, *too_large)
    assert result.returncode == 2
    assert result.stderr.count("of memory") == 1
    assert katafleet("run", "--no-ray", "--store", tmp_path, "--games", 1, *set_flags()).returncode == 0


@pytest.mark.slow
def test_sigterm_while_the_engine_compiles_ends_the_run_cleanly(tmp_path):
    environment = os.environ | {"KATAFLEET_CACHE": str(tmp_path / "cache")}
    with Katafleet(tmp_path, "run", "--no-ray", "--store", tmp_path / "store", env=environment) as run:
        run.wait_until_it_says("compiling the engine")
        wait_for(lambda: any(tmp_path.glob("cache/engine/*/*.nbc")), "the first compiled kernel")
        status, output = run.end(signal.SIGTERM)
    assert (status, output[:13]) == (0, "run-1 stopped")


@pytest.mark.slow
def test_a_run_ends_by_rows_and_gates_and_rates_its_nets_between_its_row_caps(tmp_path):
    models, store, gate = tmp_path / "models", tmp_path / "store", gate_file(tmp_path / "gate.cfg")
    put_net(models, "first", sound_net("first"))
    command = ["run", "--no-ray", "--store", store, "--model", models, "--json", *set_flags(maxMovesPerGame=12)]
    command += ["--rows", 10**6, "--rows-per-net", 30, "--gate", gate, "--gate-win-prop", 0.1, "--rate-config", gate]

    def rows_at_the_cap(above=0):
        def job_at_the_cap():
            job = api.get_job(store, "run-1")
            return job.capped and not job.workers and job.rows > above and job

        return wait_for(job_at_the_cap, "the row cap").rows

    with Katafleet(tmp_path, *command) as run:
        run.wait_until_it_says("at its row cap")
        rows = rows_at_the_cap()
        put_net(models, "weak", weak_net("weak"))
        rows = rows_at_the_cap(above=rows)
        api.change(store, "run-1", rows=rows + 200, rows_per_net=1)
        put_net(models, "second", sound_net("second"))
        run.wait_until_it_says("rates the net second")
        api.change(store, "run-1", rows_per_net="all")
        status, output = run.end()
    assert (status, json.loads(output)["state"], json.loads(output)["rows"] >= rows + 200) == (0, "finished", True)
    assert [(it.name, it.verdict or it.state) for it in api.list_jobs(store)[1:]] == [
        ("run-1/gate-1", "failed"),
        ("run-1/gate-2", "passed"),
        ("run-1/rating-1", "finished"),
    ]
    assert (verified(store)["rows"], (store / "weak").exists()) == (json.loads(output)["rows"], False)


def test_a_repeated_config_option_combines_the_files(tmp_path):
    (tmp_path / "more.cfg").write_text("maxVisits = 777")
    files = ["--config", "small", "--config", tmp_path / "more.cfg"]
    expected = in_process("config", "show", "--config", "small", "--set", "maxVisits=777").stdout
    assert in_process("config", "show", *files).stdout == expected
    assert in_process("job", "submit", "a", "--store", tmp_path / "store", *files).returncode == 0
    assert api.show_job(tmp_path / "store", "a").config == expected


@pytest.mark.slow
def test_selfplay_serves_katagos_loop_from_no_net_to_newer_ones(tmp_path):
    models, output = tmp_path / "models", tmp_path / "selfplay"
    command = ["selfplay", "-output-dir", output, "-models-dir", models, "-config", "quick", "--no-ray"]
    command += ["-override-config", ",".join(settings(cheapSearchProb=0))]  # so that even short games give rows
    missing = in_process(*command, "-max-games-total", 3)
    assert (missing.returncode, models.exists()) == (2, False)

    models.mkdir()
    assert "warning: there is no net in" in katafleet(*command, "-max-games-total", 3).stderr
    add_net(models, "loop-s100-d200", seed=1)
    assert katafleet(*command, "-max-games-total", 3).returncode == 0
    assert verified(output)["games"] == 6

    (models / "loop-s100-d200").rename(tmp_path / "away")
    (tmp_path / "katago/b6/tdata").mkdir(parents=True)
    for folder in (output, tmp_path / "katago"):
        refused = in_process(*command, "-output-dir", folder)
        assert (refused.returncode, "a random one would spoil its data" in refused.stderr) == (2, True)
    (tmp_path / "away").rename(models / "loop-s100-d200")

    with Katafleet(tmp_path, *command) as endless:
        endless.wait_until_it_says("playing:")
        add_net(models, "loop-s200-d300", seed=2, broken=True)
        endless.wait_until_it_says("rejected the net loop-s200-d300")
        add_net(models, "loop-s300-d400", seed=3)
        wait_for(lambda: list(output.glob("loop-s300-d400/tdata/*.npz")), "rows of the newer net")
        assert endless.end(signal.SIGINT)[0] == 0
    names = {re.sub(r"log\d{8}-\d{6}-[0-9A-F]{16}", "log", path.name) for path in output.iterdir()}
    assert names == {"_fleet", "random", "loop-s100-d200", "loop-s300-d400", "log.log"}
    for model in ("random", "loop-s100-d200", "loop-s300-d400"):
        assert list((output / model).glob("selfplay-*.cfg"))
        for path in (output / model / "tdata").iterdir():
            assert re.fullmatch(r"[0-9A-F]{16}\.npz", path.name)
            assert np.load(path)["globalTargetsNC"].shape[1] == 80
    verified(output)


_SLOW_PACKING = """
import threading, katafleet.__main__
from katafleet.worker.lane import packing
packing.pack_shards = lambda games, config: threading.Event().wait() if games else []
katafleet.__main__.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [["--rows", 10**9, "--set", "spoolMegabytes=0.05"], ["--games", 10**6]], ids=["full spool", "no tickets"]
)
def test_slow_packing_holds_play_back_and_is_named_as_the_limit(tmp_path, flags):
    store = tmp_path / "store"
    with Katafleet(tmp_path, "run", "--no-ray", "--store", store, *set_flags(), *flags, python=["-c", _SLOW_PACKING]):

        def held_worker():
            workers = [it for node in build_overview(fleet.status(), time.time()).nodes for it in node.workers]
            return next((it for it in workers if it.limit == "packing" and it.phase in ("paused", "waiting")), None)

        fleet = Observer(store)
        worker = wait_for(held_worker, "play to stop")
    assert worker.spool_games == worker.totals.games > worker.totals.committed_games == 0
    assert "checked and compressed" in worker.reason
