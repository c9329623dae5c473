"""`import katafleet`, as a training script uses it."""

import ast
import dataclasses
import gc
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import katafleet
from katafleet.storage import open_store
from tests.coordinator.clusters import is_running
from tests.katafleet.test_job_sync_verify import invoke
from tests.storage.real_games import commit_games, new_lane, rows_of
from tests.support import DATA

ENDLESS = {"no_ray": True, "overrides": ["commitSeconds=1", "bSizes=5", "dataBoardLen=5", "engineThreads=1"]}


def process_settings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    collector = gc.get_threshold(), gc.get_freeze_count()
    return handlers, collector, sys.getswitchinterval(), dict(os.environ), Path.cwd(), sys.excepthook, [*sys.path]


def wait_for_games(store, has_ended=lambda: False):
    while not (store / "random/sgfs").exists():
        assert not has_ended()
        threading.Event().wait(0.05)


def test_the_import_loads_nothing_else_and_type_checkers_see_the_same_names():
    script = "import sys; before = {*sys.modules}; import katafleet; print(*{*sys.modules} - before)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "katafleet\n"
    imports = [node for node in ast.walk(ast.parse(Path(katafleet.__file__).read_text())) if hasattr(node, "module")]
    typed = {name.name: node.module for node in imports for name in node.names if name.name in katafleet.__all__}
    assert typed == {name: getattr(katafleet, name).__module__ for name in katafleet.__all__ if name != "__version__"}


def test_a_run_is_stopped_from_another_thread_and_an_interrupted_one_saves_its_games(tmp_path, capfd, caplog):
    caplog.set_level(logging.INFO, "katafleet")
    before, stop = process_settings(), threading.Event()
    with ThreadPoolExecutor() as pool:
        playing = pool.submit(katafleet.run, tmp_path, stop=stop, **ENDLESS)
        try:
            wait_for_games(tmp_path, playing.done)
            assert process_settings() == before
        finally:
            stop.set()
    first = playing.result()
    assert (first.state, first.resumed) == ("stopped", False)
    assert first.saved_games > 0
    assert "starting run-1" in caplog.text

    class CtrlC(threading.Event):
        def is_set(self):
            if katafleet.get_job(tmp_path, "run-1").games > first.games:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        katafleet.run(tmp_path, stop=CtrlC(), **ENDLESS)
    job = katafleet.get_job(tmp_path, "run-1")
    assert (job.workers, job.saved_games > 0) == (0, True)
    assert sum(map(len, katafleet.read_rows(first.data))) == job.rows
    assert process_settings() == before
    assert capfd.readouterr() == ("", "")


def test_the_games_are_saved_when_the_script_is_killed(tmp_path):
    script = f"import katafleet; katafleet.run({str(tmp_path)!r}, **{ENDLESS})"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            wait_for_games(tmp_path, lambda: process.poll() is not None)
            (child,) = psutil.Process(process.pid).children()
        finally:
            process.kill()
    while is_running(child):
        threading.Event().wait(0.05)
    (job,) = katafleet.list_jobs(tmp_path)
    assert (job.workers, job.saved_games > 0) == (0, True)


@pytest.mark.parametrize(
    ("function", "arguments", "named"),
    [
        ("run", {"overrides": ["maxVisit=3"]}, "maxVisits"),
        ("run", {"overrides": {"maxVisits": 3}}, "give a list of texts"),
        ("run", {"seed": -1}, "--seed is -1"),
        ("run", {"workers": 0}, "--workers is 0"),
        ("run", {"games": 1e3}, "--games is 1000.0: give a whole number"),
        ("submit", {"name": "a", "priority": 10**9}, "--priority"),
        ("submit", {"name": "a", "rows": "many"}, "--rows is 'many'"),
        ("status", {}, "no katafleet store"),
        ("sync", {"folder": "s3://bucket/mirror"}, "not a folder"),
        ("read_rows", {}, "no .npz file"),
    ],
)
def test_a_mistake_is_an_input_error_and_makes_no_store(tmp_path, function, arguments, named):
    with pytest.raises(katafleet.InputError, match=named):
        getattr(katafleet, function)(tmp_path / "store", **arguments)
    assert not (tmp_path / "store").exists()


def test_a_job_has_the_fields_that_the_command_prints(tmp_path):
    job = katafleet.submit(tmp_path, "main", games=np.int64(5), gpus=2)
    assert [dataclasses.asdict(job)] == json.loads(invoke("job", "list", "--store", tmp_path, "--json").stdout)
    assert katafleet.change(tmp_path, "main", gpus="all") == dataclasses.replace(job, gpus=None)
    assert katafleet.cancel(tmp_path, "main").state == "cancelled"


def test_rows_are_the_files_own_and_a_damaged_file_is_named(tmp_path):
    (rows,) = katafleet.read_rows(DATA / "selfplay")
    with np.load(DATA / "selfplay/rows.npz") as arrays:
        assert [*rows] == arrays.files
        assert all(np.array_equal(rows[name], arrays[name]) for name in rows)
        assert np.array_equal(rows["komi"], arrays["globalTargetsNC"][:, 47])
    assert rows["stones"].shape == (len(rows), 2, *rows["ownership"].shape[1:])
    assert rows["stones"].any() and (rows["stones"].sum(axis=1) <= rows["on_board"]).all()
    assert not rows["ownership"][rows["on_board"] == 0].any()
    store = open_store(str(tmp_path), create=True)
    assert [*katafleet.read_rows(tmp_path)] == []
    _, key = commit_games(new_lane(store), 1)
    assert [(rows.file, len(rows)) for rows in katafleet.read_rows(tmp_path)] == [(f"{store.url}/{key}", rows_of(1))]
    store.put(key, store.get(key)[:-100])
    with pytest.raises(katafleet.DamagedObject, match=key):
        [*katafleet.read_rows(tmp_path)]
