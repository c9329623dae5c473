import gzip
import hashlib
import io
import pickle
import struct
import tracemalloc
import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.nn import net_bytes, parse_net, read_net
from katafleet.nn.graph.onnx_graph import build_graph
from katafleet.nn.graph.onnx_layers import GraphStyle
from katafleet.nn.model.description import NestedBlock, arrays_of
from tests.nn.helpers import MIXED, TINY, TINY_NETS, tiny_net

PLAIN = net_bytes(TINY, compressed=False)
TEXT = net_bytes(TINY, compressed=False, text=True)
EXPORTED = gzip.decompress(TINY_NETS[MIXED].read_bytes())


def same_weights(a, b):
    return all(np.array_equal(x, y) for x, y in zip(arrays_of(a), arrays_of(b), strict=True))


def with_line(data, number, word):
    lines = data.split(b"\n", number + 1)
    lines[number] = word
    return b"\n".join(lines)


def with_first_weight(value):
    start = PLAIN.index(b"@BIN@") + 5
    return PLAIN[:start] + struct.pack("<f", value) + PLAIN[start + 4 :]


def checkpoint():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("checkpoint/data.pkl", b"")
    return file.getvalue()


def nested(depth):
    block, one_by_one = TINY.blocks[0], TINY.policy.conv
    for _ in range(depth):
        block = NestedBlock(TINY.tip, one_by_one, (block,), TINY.tip, one_by_one)
    return net_bytes(replace(TINY, blocks=(block,)))


def test_the_header_is_read():
    net = tiny_net(MIXED)
    assert (net.name, net.version, net.pass_alive_under_suicide_rules) == (MIXED, 17, True)
    assert net.sha256 == hashlib.sha256(TINY_NETS[MIXED].read_bytes()).hexdigest()
    assert not any(array.flags.writeable for array in arrays_of(net))


@pytest.mark.parametrize("name", TINY_NETS)
def test_a_written_net_reads_back_the_same(name):
    net = tiny_net(name)
    again = parse_net(net_bytes(net), "copy")
    assert same_weights(net, again)
    assert (again.version, again.scales) == (net.version, net.scales)
    assert build_graph(again, GraphStyle(5)) == build_graph(net, GraphStyle(5))


@pytest.mark.parametrize(
    "data",
    [
        PLAIN,
        PLAIN.rstrip(b"\n"),
        gzip.compress(PLAIN[:999]) + gzip.compress(PLAIN[999:]),
        gzip.compress(TEXT),
        TEXT.rstrip(),
        TEXT.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + TEXT.replace(b" ", b" \t ") + b"\n\n",
    ],
    ids=["bin", "no last newline", "two gzip members", "txt.gz", "text without one", "crlf", "bom and blanks"],
)
def test_the_format_is_detected_from_the_contents(data):
    assert same_weights(parse_net(data, "model.bin.gz"), TINY)


def test_subnormal_weights_become_zero():
    firsts = [parse_net(with_first_weight(weight), "net").conv_in[0, 0, 0, 0] for weight in (1e-40, -1e-20, 2**-40)]
    assert firsts == [0, 0, 2**-40]


REFUSALS = [
    (b"", "is empty"),
    (b"\n<!DOCTYPE html><html>", "an HTML page"),
    (b'<?xml version="1.0"?><Error>', "an XML document"),
    (checkpoint(), "a PyTorch checkpoint"),
    (pickle.dumps({}), "a PyTorch checkpoint"),
    (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    (gzip.compress(gzip.compress(PLAIN)), "compressed twice"),
    (build_graph(TINY, GraphStyle(2)).SerializeToString(), "an ONNX model"),
    (b"maxVisits = 100", "not a KataGo net"),
    (b"\x1b[31m\xff\n15\n", "not a KataGo net"),
    (gzip.compress(PLAIN)[:-9000], "is truncated"),
    (gzip.compress(PLAIN)[:-8] + bytes(8), "damaged gzip file"),
    (PLAIN[:9000], "truncated at layer conv"),
    (TEXT[:9000].rpartition(b" ")[0], "truncated at layer conv"),
    (PLAIN + b"more", "more data follows"),
    (with_line(PLAIN, 1, b"7"), "version 7, and only 8 to 17"),
    (with_line(PLAIN, 1, b"18"), "version 18"),
    (with_line(PLAIN, 2, b"13"), "input planes is 13, but must be 22"),
    (with_line(PLAIN, 5, b"nan"), "score_mean multiplier"),
    (with_line(PLAIN, 11, b"1"), "needs SGF metadata"),
    (with_line(PLAIN, 14, b"1"), "an option at the header"),
    (with_line(PLAIN, 20, b"2000000000"), "number of blocks is 2000000000"),
    (with_line(PLAIN, 21, b"-16"), "width is -16"),
    (with_line(PLAIN, 33, b"2"), "has no centre"),
    (with_line(PLAIN, 37, b"2"), "dilated"),
    (with_line(TEXT, 39, b"0.5 half"), "not a number"),
    (with_first_weight(np.nan), "non-finite weights at layer conv"),
    (with_first_weight(np.inf), "non-finite weights"),
    (TEXT.replace(b"\n1 1 1 ", b"\n-1 1 1 ", 1), "non-finite weights at layer norm"),
    (PLAIN.replace(b"ACTIVATION_RELU", b"ACTIVATION_GELU"), "unknown activation 'ACTIVATION_GELU'"),
    (PLAIN.replace(b"gpool_block", b"dilated_block"), "unknown kind 'dilated_block'"),
    (net_bytes(replace(TINY, global_in=TINY.global_in[:, :8])), "outputs is 8, but must be 16"),
    (nested(5), "nested 4 deep"),
]


@pytest.mark.parametrize(("data", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_bad_file_is_refused_by_name(data, message):
    with pytest.raises(InputError, match=f"^the-file .*{message}"):
        parse_net(data, "the-file")


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path, message in (
        (tmp_path, "is a folder"),
        (tmp_path / "x.bin.gz", "No such file"),
        ("/dev/zero", "not an ord"),
    ):
        with pytest.raises(InputError, match=message):
            read_net(path)


def wide_start(channels):
    """A valid start of a net up to the weights of its first 3x3 convolution, which has 9 x channels x channels."""
    norm = replace(TINY.tip, scale=np.ones(channels, np.float32), bias=np.ones(channels, np.float32))
    block = replace(TINY.blocks[0], norm1=norm, conv1=np.zeros((7777, 1, 3, 3), np.float32))
    parts = {"conv_in": np.zeros((channels, 22, 1, 1), np.float32), "global_in": np.zeros((19, channels), np.float32)}
    data = net_bytes(replace(TINY, blocks=(block,), **parts), compressed=False)
    return data[: data.index(b"1\n7777\n")] + b"%d %d 1 1 @BIN@" % (channels, channels)


@pytest.mark.parametrize(
    ("start", "filler", "message"),
    [
        (b"", b"\0", "not a KataGo net"),
        (b"", b" ", "not a KataGo net"),
        (PLAIN, b"\n", "unpacks to over 50 times"),
        (wide_start(2700), b"\0", "unpacks to over 50 times"),
        (wide_start(16000), b"\0", "is too large at layer"),
    ],
    ids=["zeros", "blanks", "after a net", "inside a layer", "absurd layer"],
)
def test_a_gzip_bomb_is_refused_in_little_memory(start, filler, message):
    bomb = gzip.compress(start) + gzip.compress(filler * (1 << 22)) * 100
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            parse_net(bomb, "bomb")
        assert tracemalloc.get_traced_memory()[1] < 80 << 20
    finally:
        tracemalloc.stop()


@settings(max_examples=60)
@given(st.integers(0, len(EXPORTED) - 2))
def test_every_truncation_is_refused(length):
    with pytest.raises(InputError):
        parse_net(EXPORTED[:length], "cut")


LINES = EXPORTED.split(b"\n")
WORD_LINES = [number for number, line in enumerate(LINES) if len(line) < 60 and line.isascii()]
WORDS = [
    b"",
    b"0",
    b"1",
    b"-1",
    b"2",
    b"3",
    b"16",
    b"9" * 30,
    b"1e-45",
    b"1e39",
    b"nan",
    b"@BIN@",
    b"\xff",
    b"gpool_block",
]


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(WORD_LINES), st.sampled_from(WORDS), min_size=1, max_size=2))
def test_a_changed_word_gives_a_refusal_or_a_usable_net(changes):
    with suppress(InputError):
        net = parse_net(b"\n".join(changes.get(number, line) for number, line in enumerate(LINES)), "fuzzed")
        assert all(np.isfinite(array).all() for array in arrays_of(net))
        assert len(build_graph(net, GraphStyle(3)).graph.output) == 3
