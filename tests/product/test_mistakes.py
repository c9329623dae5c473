"""The usual mistakes, through every command that can meet them."""

import io
import shlex
import shutil
import socket
import sys
import zipfile
from pathlib import Path

import pytest

from katafleet.storage import open_store
from tests.product.processes import assert_refused
from tests.servers import free_port
from tests.support import DATA
from tests.worker.lane.driving import net_file

NET = DATA / "nets" / "tiny-v11-res-mish.bin.gz"
SELFPLAY = "selfplay -config quick -models-dir empty -output-dir out"

NET_READERS = [
    "run --model {}",
    "job submit main --store out --model {}",
    "bench --model {}",
    "tune --model {}",
    "doctor --model {}",
    "inspect positions.jsonl --model {}",
    "model info {}",
    "model export {} out",
]
CONFIG_READERS = [
    "run --config {}",
    "selfplay -config {} -models-dir empty -output-dir out",
    "job submit main --store out --config {}",
    "config show --config {}",
    "bench --config {}",
    "tune --config {}",
    "doctor --config {}",
    "inspect positions.jsonl --config {}",
]
STORE_WRITERS = [
    "run --store {}",
    "selfplay -config quick -models-dir empty -output-dir {}",
    "serve --store {} --dashboard 0",
    "job submit main --store {}",
]
STORE_READERS = ["job list --store {}", "job pause main --store {}", "status --store {}", "verify {}", "sync {} out"]


@pytest.fixture
def refused(command_line):
    """Checks that a command line is refused and makes nothing, in a folder with the things that users mix up."""
    checkpoint = io.BytesIO()
    with zipfile.ZipFile(checkpoint, "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}q\x00.")
    Path("model.ckpt").write_bytes(checkpoint.getvalue())
    Path("page.html").write_text("<!DOCTYPE html>\n<html><body>404 Not Found</body></html>\n")
    Path("cut.bin.gz").write_bytes(NET.read_bytes()[:2000])
    Path("empty").mkdir()
    Path("loop").symlink_to("loop")
    shutil.copy(NET, "net.bin.gz")
    shutil.copytree(DATA / "store-v1", "old")

    def check(line, message, status=2):
        before = set(Path().rglob("*"))
        assert_refused(command_line(*shlex.split(line)), message, status)
        assert {path for path in set(Path().rglob("*")) - before if path.name != "scratch"} == set()

    return check


@pytest.mark.parametrize("command", NET_READERS)
def test_what_is_not_a_net_is_named(refused, command):
    refused(command.format("absent.bin.gz"), "absent.bin.gz")
    refused(command.format("~nobody-at-all/net.bin.gz"), "nobody-at-all")
    refused(command.format("loop"), "loop")
    refused(command.format("model.ckpt"), "a PyTorch checkpoint")
    refused(command.format("page.html"), "an HTML page")
    refused(command.format("cut.bin.gz"), "truncated")
    if not command.startswith("job"):  # a job waits for its folder to get a net
        refused(command.format("empty"), "no net in|is a folder")


@pytest.mark.parametrize("command", CONFIG_READERS)
def test_what_is_not_a_config_is_named(refused, command):
    for name in ("absent.cfg", "empty", "loop", "~nobody-at-all/a.cfg"):
        refused(command.format(name), "neither a config file nor a preset")
    refused(command.format("net.bin.gz"), "net.bin.gz")
    refused(command.format("page.html"), "page.html line 1")


@pytest.mark.parametrize("command", STORE_WRITERS + STORE_READERS)
def test_what_is_not_a_store_is_named(refused, command):
    refused(command.format("page.html"), "is a file")
    refused(command.format("page.html/store"), "page.html/store")
    refused(command.format("''"), "is not a store")
    refused(command.format("gs://bucket/data"), "s3://BUCKET/PREFIX")
    refused(command.format("~nobody-at-all/data"), "unknown user")
    refused(command.format("x" * 300), "too long")
    refused(command.format("loop"), "symbolic links")
    if command in STORE_READERS:
        refused(command.format("absent"), "no katafleet store")


@pytest.mark.parametrize("command", STORE_WRITERS + STORE_READERS)
def test_a_missing_bucket_and_wrong_credentials_are_named(refused, s3_url, monkeypatch, command):
    refused(command.format("s3://absent/data"), "no bucket named absent")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    refused(command.format(s3_url), "credentials were refused")


@pytest.mark.parametrize("command", ["run", "serve --store out"])
def test_a_port_in_use_and_a_malformed_address_are_named(refused, command):
    with socket.create_server(("127.0.0.1", 0)) as server:
        refused(f"{command} --dashboard {server.getsockname()[1]}", "in use")
    refused(f"{command} --address 127.0.0.1", "HOST:PORT")


def test_run_names_a_cluster_that_is_not_there(refused):
    refused(f"run --address 127.0.0.1:{free_port()}", "no Ray head answers", status=1)


@pytest.mark.parametrize("command", STORE_WRITERS[:2])
def test_a_store_from_another_config_is_left_as_it_is(refused, command_line, command):
    command = command.replace("empty", "models")  # with no net, it would be refused for that
    Path("models").mkdir()
    Path("models/net.bin.gz").write_bytes(net_file(1))
    open_store("old", create=True)  # any writer gives a store its identity, if it has none
    refused(command.format("old"), "dataBoardLen cannot change from 5.*job cancel run-1")
    assert command_line("job", "cancel", "run-1", "--store", "old").returncode == 0
    refused(command.format("old"), "holds rows with dataBoardLen")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --games -5", "--games"),
        ("run --games 1e6", "--games"),
        (f"run --games {10**30}", "--games"),
        ("run --workers 1000000", "--workers"),
        ("run --seed -1", "--seed"),
        ("run --set maxVisits=-3", "maxVisits"),
        ("run --set maxVisits", "key = value"),
        ("run --set startPosesProb=0.5 --set startPosesFromSgfDir=absent", "startPosesFromSgfDir"),
        ("run --dashboard 70000", "--dashboard"),
        ("run --gmaes 5", "--games"),
        (f"{SELFPLAY} -max-games-total 0", "max-games-total"),
        (f"{SELFPLAY} -models-dir net.bin.gz", "not a folder"),
        (f"{SELFPLAY} -models-dir ~nobody-at-all", "unknown user"),
        ("serve --store out --workers 0", "--workers"),
        ("job submit main --store out --rows -1", "--rows"),
        ("job submit main --store out --games 5 --rows 5", "only one"),
        ("job submit '' --store out", "name"),
        ("bench --seconds nan", "--seconds"),
        ("bench --warm-up nan", "--warm-up"),
        ("bench --versus maxVisits", "key = value"),
        ("tune --seconds nan", "--seconds"),
        ("inspect empty", "empty"),
        ("inspect net.bin.gz", "net.bin.gz line"),
        ("sync old page.html", "cannot write to"),
        ("sync old ~nobody-at-all", "unknown user"),
        ("sync old loop", "loop"),
        ("sync old out --watch --interval nan", "--interval"),
        ("model new tiny empty", "end the name with"),
        ("model export net.bin.gz empty --force", "not an ordinary file"),
        ("model new tiny page.html/net.bin.gz", "cannot write"),
        ("model export net.bin.gz out --size 1", "--size"),
    ],
)
def test_a_wrong_value_is_named(refused, line, message):
    refused(line, message)


def test_a_cache_folder_that_is_a_file_is_named(refused, monkeypatch):
    monkeypatch.setenv("KATAFLEET_CACHE", "page.html")
    refused("run", "KATAFLEET_CACHE")


def test_a_missing_library_is_named_with_the_command_that_installs_it(refused, monkeypatch):
    monkeypatch.delitem(sys.modules, "katafleet.storage.backends.s3", raising=False)
    monkeypatch.setitem(sys.modules, "boto3", None)
    refused("verify s3://bucket/data", r"boto3 is missing.* -m pip install \.` in katafleet's source folder", status=1)
