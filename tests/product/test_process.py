"""The command line as a process: its start, its streams, and Ctrl-C."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.coordinator.clusters import Katafleet
from tests.product.processes import assert_refused, no_strays
from tests.support import katafleet

HEAVY = {
    "boto3",
    "numba",
    "numpy",
    "onnx",
    "onnxruntime",
    "katafleet.configs.config",
    "ray",
    "rich",
    "torch",
    "uvicorn",
}
BUFFERED = os.environ | {"PYTHONUNBUFFERED": ""}


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A script's background job ignores it, and so would the children of these tests."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def in_shell(line):
    script = f'katafleet() {{ "$0" -m katafleet "$@"; }}; set -o pipefail; {line}'
    return subprocess.run(
        ["bash", "-c", script, sys.executable], env=BUFFERED, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("line", ["--version", "--help", "run --help", "job submit --help"])
def test_help_and_version_load_no_heavy_library(line):
    result = katafleet(*line.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {entry.rpartition("|")[2].strip() for entry in result.stderr.splitlines()}
    assert (result.returncode, "typer" in loaded, loaded & HEAVY) == (0, True, set())


def test_a_full_disk_under_the_output_is_one_error():
    assert_refused(in_shell("katafleet --help > /dev/full"), "^No space left on device\n$", status=1)
    assert_refused(in_shell("katafleet config show > /dev/full"), "^No space left on device\n$", status=1)


def test_a_reader_that_has_left_causes_no_message():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        command = [sys.executable, "-m", "katafleet", "config", "show"]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (result.returncode, result.stderr) == (1, b"")


def test_closed_streams_are_empty_ones():
    result = in_shell("katafleet config show >&- <&- && katafleet config show --config absent 2>&-")
    assert (result.returncode, result.stdout, result.stderr) == (2, "", "")


@pytest.mark.parametrize(
    ("locale", "shown"),
    [
        ({"PYTHONIOENCODING": "ascii:surrogateescape"}, r"\u56f2\u7881"),
        ({"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, "囲碁"),
    ],
    ids=["terminal", "locale"],
)
def test_a_name_outside_ascii_is_kept_and_shown_where_only_ascii_is_set(tmp_path, locale, shown):
    environment = os.environ | locale
    result = katafleet("job", "submit", "囲碁", "--store", tmp_path / "é", env=environment)
    assert (result.returncode, result.stdout.partition(":")[0]) == (0, f"submitted {shown}")
    (tmp_path / "棋.sgfs").write_text("(;PB[é🙂]PW[b]RE[B+R])\n(;PB[a]PW[b]RE[囲碁])", "utf-8")
    result = katafleet("rate", tmp_path / "棋.sgfs", "--json", env=environment)
    assert json.loads(result.stdout)["players"][0]["name"] == "é🙂"
    assert f".sgfs line 2: its result '{shown}'" in result.stderr


def test_a_current_folder_that_was_deleted_is_named(tmp_path):
    assert_refused(in_shell(f"cd {tmp_path} && rmdir {tmp_path} && katafleet run"), "current folder", status=1)


@pytest.mark.parametrize(
    ("line", "moment", "number", "status"),
    [
        ("bench", "compiling the engine", signal.SIGINT, -signal.SIGINT),
        ("run --no-ray", "compiling the engine", signal.SIGTERM, 0),
        ("run", "starting a private Ray", signal.SIGINT, 0),
    ],
)
def test_a_stop_before_play_leaves_no_traceback_and_no_process(tmp_path, line, moment, number, status):
    with (
        no_strays(os.environ | {"KATAFLEET_CACHE": str(tmp_path / "cache")}) as environment,
        Katafleet(tmp_path, *line.split(), cwd=tmp_path, env=environment) as command,
    ):
        command.wait_until_it_says(moment)
        assert command.end(number)[0] == status
        assert "Traceback" not in command.messages()


@pytest.mark.parametrize(
    "victim",
    [
        "try: signal.raise_signal(signal.SIGINT)\n    except KeyboardInterrupt: raise ImportError('cannot start')",
        "ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()",
    ],
    ids=["turned into another error", "dropped in a callback"],
)
def test_ctrl_c_is_not_lost_in_a_library(victim):
    script = f"import ctypes, signal, katafleet.ending\nwith katafleet.ending.clean_ending():\n    {victim}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, "interrupted\n")


def test_a_thread_that_is_still_compiling_never_meets_pythons_exit():
    """That would abort, but only now and then."""
    script = """
import atexit, sys, threading, time, katafleet.ending
atexit.register(print, "torn down")
with katafleet.ending.clean_ending():
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
    print("result")
    sys.exit(3)
"""
    result = subprocess.run([sys.executable, "-c", script], env=BUFFERED, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (3, "result\n")
