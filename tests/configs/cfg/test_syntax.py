import contextlib
import gzip
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.common.text import decode_text
from katafleet.configs import load_config, parse_config, split_overrides
from katafleet.configs.cfg import katago_keys as katago
from katafleet.configs.cfg.syntax import MAX_BYTES, MAX_FILES
from katafleet.configs.config import all_keys

CLEAN = "# café …\nmaxVisits = 1000\nbSizes = 7,9\nkoRules = SIMPLE\nrootNoiseEnabled = true\nkomiMean = -0.5\n"


@pytest.fixture
def load(tmp_path):
    def load_bytes(data, overrides=()):
        (tmp_path / "a.cfg").write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_config(str(tmp_path / "a.cfg"), overrides)

    return load_bytes


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_any_encoding_and_line_end_reads_the_same(load, encoding, line_end):
    assert load(CLEAN.replace("\n", line_end).encode(encoding)) == parse_config(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("names", [("Иван", "Zoë"), ("plain", "net™"), ("青松", "🙂")])
def test_names_in_a_short_file_keep_their_characters(encoding, names):
    text = "@include match\nbotName0 = {}\nbotName1 = {}\n".format(*names)
    assert decode_text(text.encode(encoding)) == text


def test_loose_typing_reads_the_same(load):
    loose = (
        "\n\t MAX_VISITS\t=1e3# many\n\nbsizes: 7 , 9,\u00a0\nkoRules = \u201csimple\u201d\n"
        "\ufeffroot-noise-enabled = 'Yes'  # on\nkomiMean = \"\u2212.5\"\nmaxVisits = 1e3\n\x1a"
    )
    assert load(loose) == parse_config(CLEAN)


@pytest.mark.parametrize(
    ("data", "part"),
    [
        (b"", "sets no keys"),
        (gzip.compress(CLEAN.encode(), mtime=0), "not a text file"),
        (b"<!DOCTYPE html>\n", "line 1: '<!DOCTYPE html>': expected `key = value`"),
        (b"maxVisits = 5\nmaxvisits = 6", "line 1 has already set this key, to 5"),
        (b"maxVisits = # none", "value is missing"),
        (b'maxVisits = "5', "must end with a quote"),
        (b"@import b.cfg", "only directive"),
        (b"@include b.cfg", "no such file"),
        (b"@include a.cfg", "circle"),
        (b"\x1b[2J = 1", "'?[2J = 1'"),
    ],
)
def test_unreadable_files_are_refused_with_the_place(load, data, part):
    with pytest.raises(InputError) as caught:
        load(data)
    assert part in str(caught.value)


def test_includes_are_found_from_their_own_folder_and_later_lines_win(load, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/b.cfg").write_text("@include 'c c.cfg' # nested\nmaxVisits = 20\nkomiMean = 1")
    (tmp_path / "sub/c c.cfg").write_text("@include quick\nmaxVisits = 10\nlcbStdevs = 2")
    config = load("komiMean = 3\n@include = sub\\b.cfg\nlcbStdevs = 3")
    assert (config.search.max_visits, config.setup.komi_mean, config.search.lcb_stdevs, config.frame) == (20, 1, 3, 9)


def test_text_from_a_store_cannot_read_files():
    with pytest.raises(InputError, match="only a config file can include"):
        parse_config("@include quick")


def test_overrides_replace_and_remove(load):
    overrides = split_overrides("maxVisits=9, bSizes=5,6,7,komiMean=,komiAuto=true,")
    assert overrides == ["maxVisits=9", "bSizes=5,6,7", "komiMean=", "komiAuto=true"]
    config = load(CLEAN, overrides)
    assert (config.search.max_visits, config.setup.b_sizes, config.setup.komi_auto) == (9, (5, 6, 7), True)
    with pytest.raises(InputError, match="override 'maxVisits': expected"):
        load(CLEAN, ["maxVisits"])


def test_paths_keep_their_odd_characters_and_are_made_absolute():
    config = parse_config('startPosesProb = 1\nstartPosesFromSgfDir = "a #1\\\\\\"b, /碁" # two')
    assert config.setup.start_poses_from_sgf_dir == (str(Path.cwd() / 'a #1\\"b'), "/碁")
    assert parse_config(config.to_text()) == config


@pytest.mark.parametrize(
    ("data", "part"),
    [
        (b"#" * (MAX_BYTES + 1), "too large"),
        (b"x\n" * 100_000, "is not a config"),
        (b"".join(b"key%dx = 1\n" % number for number in range(4000)), "and 3980 more"),
        (b"bSizes = " + b"9," * 3000, "4096 characters"),
        (b'a = "' + b"\\\\" * 100_000, "must end with a quote"),
    ],
    ids=["bytes", "lines", "keys", "value", "quote"],
)
def test_oversized_configs_get_a_short_message_in_little_memory(load, data, part):
    parse_config("")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=part) as caught:
            load(data)
        assert tracemalloc.get_traced_memory()[1] < 30 * MAX_BYTES
    finally:
        tracemalloc.stop()
    assert len(str(caught.value)) < 5000


def test_endless_input_and_long_chains_of_includes_are_refused(load, tmp_path):
    with pytest.raises(InputError, match="too large"):
        load_config("/dev/zero")
    for number in range(MAX_FILES + 1):
        (tmp_path / f"{number}.cfg").write_text(f"@include {number + 1}.cfg")
    with pytest.raises(InputError, match=f"{MAX_FILES} files at most"):
        load("@include 0.cfg")


_NAMES = st.sampled_from([*all_keys(), *katago.UNSUPPORTED, "maxPlayouts", "maxTime", "maxVisits0", "cudaUseFP16"])
_WORDS = st.text(max_size=8) | st.text("0129.,-e \"'#\\~", max_size=8) | st.sampled_from(["0", "1", "0.3", "9", "auto"])


@settings(max_examples=300)
@given(st.lists(st.tuples(_NAMES, _WORDS).map("=".join), max_size=3))
@example(["bSizesXY=9-30", "bSizes=,"])
@example(["bSizeRelProbs=,"])
@example(["accelerators=,"])
@example(["accelerators=auto,"])
@example(["nnBuckets=,"])
@example(['nnRandSeed="\'a"'])
@example(["komiMean=1e999", "maxVisits=1e300"])
@example(["startPosesSgfExcludes=~nobody-here/x"])
def test_any_settings_are_refused_or_survive_the_text_form(overrides):
    try:
        config = parse_config("", overrides)
    except InputError:
        return
    assert config.frame >= 2
    assert parse_config(config.to_text()) == config


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=6) | st.sampled_from([b"@include ", b"\n", b"\xff\xfe", CLEAN.encode()])))
def test_any_bytes_give_a_config_or_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzzed.cfg"
    path.write_bytes(b"".join(pieces))
    with contextlib.suppress(InputError):
        assert load_config(str(path)).frame >= 2
