"""Whatever a store holds, its readers give the value that was written or a clear error."""

import json
import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.storage import (
    Commit,
    DamagedObject,
    StoredPrograms,
    announce_net,
    current_net,
    keys,
    read_commit,
    read_net_file,
)
from katafleet.storage.documents import wrap_blob
from katafleet.storage.lanes.snapshots import pack_snapshot, unpack_snapshot
from tests.storage.doubles import FakeWorker, MemoryStore, new_job

GAMES = st.dictionaries(st.integers(0, 2**63 - 1), st.binary(max_size=200), max_size=6)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
    max_leaves=5,
)


def real_commit():
    store = MemoryStore()
    player = FakeWorker(store, new_job(store, games=4))
    player.claim(4)
    player.play(finish=2)
    return player.lane.last


COMMIT = real_commit()


@st.composite
def damaged(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=9)) + data[draw(st.integers(start, start + 9) | st.just(len(data))) :]


def sealed(body):
    return b'{"format":1,"crc32":"%08x","body":%s}\n' % (zlib.crc32(body), body)


@given(GAMES)
def test_a_snapshot_round_trips(games):
    assert unpack_snapshot(pack_snapshot(games), "snapshot") == games


def test_sound_games_that_compress_like_a_bomb_round_trip():
    games = {0: bytes(100 << 20)}
    assert unpack_snapshot(pack_snapshot(games), "snapshot") == games


def test_a_snapshot_of_many_chunks_round_trips():
    games = {ticket: zlib.compress(b"%d" % ticket) * ticket + bytes(range(256)) * ticket for ticket in range(300)}
    assert unpack_snapshot(pack_snapshot(games), "snapshot") == games


@given(GAMES, st.data())
def test_a_damaged_snapshot_is_never_misread(games, data):
    try:
        read = unpack_snapshot(data.draw(damaged(pack_snapshot(games))), "snapshot")
    except DamagedObject:
        return
    assert read == games


@given(GAMES, st.data(), st.booleans())
def test_nonsense_under_a_right_checksum_is_read_or_refused(games, data, inside):
    packed = pack_snapshot(games).partition(b"\n")[2]
    packed = zlib.compress(data.draw(damaged(zlib.decompress(packed)))) if inside else data.draw(damaged(packed))
    try:
        read = unpack_snapshot(wrap_blob(packed), "snapshot")
    except DamagedObject:
        return
    assert all(isinstance(saved, bytes) for saved in read.values())


@pytest.mark.parametrize("index", [struct.pack("<Q", 2**40), struct.pack("<QQQ", 1, 0, 2**30)])
def test_a_snapshot_bomb_is_refused_before_it_takes_memory(index):
    bomb = wrap_blob(zlib.compress(index + bytes(30 << 20), 1))
    tracemalloc.start()
    with pytest.raises(DamagedObject, match="declares over"):
        unpack_snapshot(bomb, "snapshot")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20


@given(damaged(COMMIT.to_bytes()))
def test_a_damaged_commit_is_never_misread(data):
    try:
        read = Commit.from_bytes(data, "commit")
    except (DamagedObject, InputError):
        return
    assert read == COMMIT


@given(st.sampled_from([*Commit.model_fields, "other"]), JSON)
def test_a_commit_with_any_value_in_any_field_is_read_or_refused(field, value):
    body = json.dumps({**COMMIT.model_dump(mode="json"), field: value}).encode()
    try:
        read = Commit.from_bytes(sealed(body), "commit")
    except DamagedObject:
        return
    assert Commit.from_bytes(read.to_bytes(), "commit") == read


def test_deep_nesting_is_refused():
    with pytest.raises(DamagedObject):
        Commit.from_bytes(sealed(b'{"files":' + b"[" * 100_000), "commit")


@pytest.mark.parametrize(
    "key", ["../net/tdata/0A.npz", "/net/tdata/0A.npz", "a/../../0A.npz", "_fleet/a/0A.npz", "a/b.sh"]
)
def test_a_commit_cannot_name_a_file_outside_the_data(key):
    body = COMMIT.model_dump(mode="json")
    body["files"][0]["key"] = key
    with pytest.raises(DamagedObject, match="not the key of a data file"):
        Commit.from_bytes(sealed(json.dumps(body).encode()), "commit")


def test_a_commit_in_the_wrong_place_is_refused():
    store = MemoryStore()
    store.put(keys.commit(1, 5, 1), COMMIT.to_bytes())
    with pytest.raises(DamagedObject, match="another entry"):
        read_commit(store, 1, 5, 1)


def test_a_net_is_announced_once_and_repaired_when_announced_again(store):
    assert current_net(store, 1) is None
    first = announce_net(store, 1, "a", b"weights")
    store.put(keys.net(first.sha256), store.get(keys.net(first.sha256))[:-1])
    with pytest.raises(DamagedObject, match="checksum"):
        read_net_file(store, first)
    assert announce_net(store, 1, "a", b"weights") == first
    assert read_net_file(store, first) == b"weights"
    second = announce_net(store, 1, "b", b"better weights")
    assert (second.number, current_net(store, 1, first), current_net(store, 2)) == (2, second, None)


def test_a_damaged_program_is_a_miss(store):
    programs = StoredPrograms(store)
    assert programs.get("key") is None
    programs.put("key", b"code")
    assert programs.get("key") == b"code"
    store.put(keys.program("key"), store.get(keys.program("key")) + b"!")
    assert programs.get("key") is None
