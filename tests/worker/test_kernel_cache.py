import os

import numba
import pytest

from katafleet.worker.kernel_cache import KernelCache


def halve(number):
    return number / 2


def compiles_in_a_new_process(folder):
    """Run a fresh dispatcher on this cache folder, and return how many of its two signatures had to be compiled."""
    kernel = numba.njit(halve)
    kernel._cache = KernelCache(folder, "halve")
    assert (kernel(3), kernel(0.5)) == (1.5, 0.25)
    return sum(kernel.stats.cache_misses.values())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "code").mkdir()
    return tmp_path / "code"


def test_damaged_code_is_compiled_again_and_kept(folder, caplog):
    assert [compiles_in_a_new_process(folder) for _ in range(2)] == [2, 0]
    first, second = folder.iterdir()
    sound = first.read_bytes()
    flipped = sound[:999] + bytes([sound[999] ^ 1]) + sound[1000:]
    for damaged in (b"", sound[:1000], flipped, second.read_bytes()):
        first.write_bytes(damaged)
        assert [compiles_in_a_new_process(folder) for _ in range(2)] == [1, 0]
    assert caplog.messages == [f"compiled code in {folder.parent} is damaged, and is compiled again"]


def test_a_full_disk_gets_one_message_and_stops_nothing(folder, caplog, monkeypatch):
    def full(_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", full)
    assert compiles_in_a_new_process(folder) == 2
    (message,) = caplog.messages
    assert f"{folder.parent} (No space left on device)" in message
    assert not list(folder.iterdir())
