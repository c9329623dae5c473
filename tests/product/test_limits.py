"""Oversized input is refused by a process whose memory and CPU time the kernel caps."""

import gzip
import os
import shutil
import struct
import subprocess
import sys
import zlib

import pytest

from katafleet.storage.documents import wrap_blob
from tests.product.processes import assert_refused
from tests.support import DATA

MEMORY = 1 << 30
CPU_SECONDS = 60
HUGE = 16 << 30
NET = gzip.decompress((DATA / "nets" / "tiny-v11-res-mish.bin.gz").read_bytes())
SGF_FOLDER = ["--set", "startPosesProb=0.5", "--set", "startPosesFromSgfDir=."]


def capped(folder, *arguments):
    limits = ["prlimit", f"--data={MEMORY}", f"--cpu={CPU_SECONDS}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # the stacks of BLAS's threads would count
    command = [*limits, sys.executable, "-m", "katafleet", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def bomb(start, filler, size=HUGE):
    return gzip.compress(start) + gzip.compress(filler * ((4 << 20) // len(filler))) * (size >> 22)


def sparse(path, size=HUGE):
    with path.open("ab") as file:
        file.truncate(size)


@pytest.mark.slow
def test_nets(tmp_path):
    sparse(tmp_path / "huge.bin")
    assert_refused(capped(tmp_path, "run", "--model", "huge.bin"), "too large for a net")
    (tmp_path / "bomb.bin.gz").write_bytes(bomb(NET, b"\n"))
    assert_refused(capped(tmp_path, "run", "--model", "bomb.bin.gz"), "unpacks to over")
    start = NET[: NET.index(b"@BIN@")]
    (tmp_path / "weights.txt.gz").write_bytes(bomb(start, b"0 "))
    assert_refused(capped(tmp_path, "model", "info", "weights.txt.gz"), "damaged at")


def test_configs_and_their_includes(tmp_path):
    sparse(tmp_path / "huge.cfg")
    assert_refused(capped(tmp_path, "run", "--config", "huge.cfg"), "too large")
    (tmp_path / "endless.cfg").write_text("@include /dev/zero")
    assert_refused(capped(tmp_path, "run", "--config", "endless.cfg"), "too large")
    (tmp_path / "returns.cfg").write_bytes(b"\r" * (1 << 20))
    assert_refused(capped(tmp_path, "run", "--config", "returns.cfg"), "sets no keys")
    for level in range(30):
        (tmp_path / f"{level}.cfg").write_text(f"@include {level + 1}.cfg\n" * 10)
    assert_refused(capped(tmp_path, "run", "--config", "0.cfg"), "already been read")


@pytest.mark.slow
def test_sgfs(tmp_path):
    sparse(tmp_path / "huge.sgf")
    (tmp_path / "deep.sgf").write_bytes(b"(;SZ[9]" + b"(;" * (10 << 20))
    (tmp_path / "long.sgf").write_bytes(b"(;SZ[9]" + b";" * (20 << 20) + b")")
    (tmp_path / "wide.sgf").write_bytes(b"(;SZ[9]AB" + b"[aa]" * (5 << 20) + b")")
    result = capped(tmp_path, "run", "--no-ray", *SGF_FOLDER)
    assert_refused(result, "gives no position.*nest over.*at most 256 MiB.*nodes and properties.*too long")


@pytest.mark.parametrize(
    ("filler", "size", "message"),
    [(b" ", HUGE, "holds more than"), (b"[", 252 << 20, "longer than"), (b"\n", 252 << 20, "lines")],
    ids=["size", "one line", "lines"],
)
@pytest.mark.slow
def test_position_files(tmp_path, filler, size, message):
    (tmp_path / "positions.gz").write_bytes(bomb(b"", filler, size))
    assert_refused(capped(tmp_path, "inspect", "positions.gz"), message)


@pytest.mark.parametrize("declared", [HUGE, 2 * MEMORY - 1], ids=["a snapshot", "one game"])
@pytest.mark.slow
def test_saved_games_are_given_up_and_played_afresh(tmp_path, declared):
    store = shutil.copytree(DATA / "store-v1", tmp_path / "store")
    (snapshot,) = store.glob("_fleet/work/*/staging/*/*")
    packer = zlib.compressobj()
    start = packer.compress(struct.pack("<QQQ", 1, 3, declared)) + packer.flush(zlib.Z_FULL_FLUSH)
    zeros = packer.compress(bytes(4 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    snapshot.write_bytes(wrap_blob(start + zeros * (HUGE >> 22)))
    (config,) = store.glob("*/selfplay-*.cfg")
    result = capped(tmp_path, "run", "--no-ray", "--store", "store", "--config", config, "--games", "7")
    assert (result.returncode, result.stdout[:24]) == (0, "run-1 finished: 7 games "), result.stderr
    assert "The games saved in it start again" in result.stderr
