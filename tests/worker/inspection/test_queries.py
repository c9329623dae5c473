import contextlib
import gzip
import io
import json
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.worker.go import WHITE
from katafleet.worker.inspection import queries
from katafleet.worker.inspection.queries import read_queries, to_position

RULES = {"ko": "SIMPLE", "scoring": "AREA", "tax": "NONE", "suicide": False, "hasButton": False}
QUERY = {
    "id": "gö",
    "boardXSize": 5,
    "boardYSize": 4,
    "rules": RULES,
    "komi": 7.5,
    "initialStones": [["B", "A1"]],
    "initialPlayer": "W",
    "moves": [["W", "C3"], ["B", "pass"]],
}
LINE = json.dumps(QUERY, ensure_ascii=False)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("queries") / "in.jsonl"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_queries(path)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n\n", "\n\ufeff"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_files_are_read_however_they_were_saved(read, encoding, newline, pack):
    assert read(pack((LINE + newline + LINE).encode(encoding))) == read(LINE) * 2


def test_values_are_read_in_any_letter_case(read):
    typed = QUERY | {"rules": RULES | {"ko": "simple"}, "moves": [["white", " c3"], ["b", "PASS"]], "expect": {}}
    del typed["initialPlayer"]
    position, original = (to_position(read(line)[0], False) for line in (json.dumps(typed), LINE))
    assert (position.rules, position.moves, position.to_move) == (original.rules, original.moves, WHITE)


def test_a_dash_is_standard_input(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LINE.encode())))
    assert read_queries(Path("-")) == read(LINE)


def test_a_line_overrides_the_pass_alive_mode_of_the_net(read):
    plain, explicit = read(LINE + "\n" + json.dumps(QUERY | {"alwaysComputePassAliveUnderSuicideRules": False}))
    assert to_position(plain, True).pass_alive_under_suicide_rules
    assert not to_position(explicit, True).pass_alive_under_suicide_rules


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boardXSize": 20}, "boardXSize: should be less than or equal to 19 (found 20)"),
        ({"komi": 7.25}, "komi: 7.25 is not a whole or half number"),
        ({"komi": float("nan")}, "komi: should be a finite number"),
        ({"komi": True}, "komi: should be a number"),
        ({"Komi": 1}, "unknown field 'Komi': did you mean komi?"),
        ({"rules": "japanese"}, "rules: should be an object"),
        ({"rules": {"ko": "SIMPLE"}}, "rules.scoring is missing"),
        ({"rules": RULES | {"ko": "odd"}}, "rules.ko: should be 'SIMPLE', "),
        ({"rules": RULES | {"scoring": "TERRITORY", "hasButton": True}}, "rules: a button needs AREA scoring"),
        ({"initialEncorePhase": 1}, "initialEncorePhase: only TERRITORY"),
        ({"initialStonesLost": {"B": -1}}, "initialStonesLost.B: should be greater"),
        ({"initialStones": [["B", "pass"]]}, "initialStones[0]: a stone needs a point"),
        ({"initialStones": [["B", "A1"], ["W", "A2"], ["W", "B1"]]}, "initialStones: the stone on A1 has no liberties"),
        ({"moves": ["C3"]}, "moves[0]: should be a pair"),
        ({"moves": [["W", "A1"]]}, "moves[0]: A1 is illegal: the point is taken"),
        ({"moves": [["W", "F1"]]}, "moves[0]: F1 is off the 5x4 board"),
        ({"moves": [["W", "C3"], ["W", "C2"]]}, "moves[1]: it is Black's turn"),
        ({"moves": [["W", "pass"], ["B", "pass"], ["W", "C3"]]}, "moves[2]: the game is already over"),
        ({"moves": [["W", "pass"]] * 5000}, "moves: List should have at most 4096 items"),
    ],
)
def test_a_bad_field_is_named_with_its_line(read, change, message):
    with pytest.raises(InputError, match=re.escape(f"in.jsonl line 3: {message}")):
        read(f"{LINE}\n\n{json.dumps(QUERY | change)}")


BAD_FILES = {
    "has no positions": "\n",
    "line 1: not JSON at column": json.dumps(QUERY, indent=1),
    "line 1: not a JSON object": f"[{LINE}]",
    "line 1: 'komi' is given twice": LINE[:-1] + ', "komi": 1}',
    "line 1: it is nested too deeply": "[" * 500_000,
    "line 1: it is longer than": "1" * 2_000_000,
    "more than 1,000,000 lines": "\n" * 1_000_001,
    "line 2 is not UTF-8": ("\n" + LINE).encode("latin-1"),
    "cut-off gzip file": gzip.compress(LINE.encode())[:-9],
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_the_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(BAD_FILES[message])


def test_a_missing_or_oversized_file_is_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"cannot read .*absent"):
        read_queries(tmp_path / "absent")
    monkeypatch.setattr(queries, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than 1 MiB"):
        read(gzip.compress(b" " * (2 << 20)))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(["B", "A2"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)


@given(st.sampled_from([*QUERY, "initialStonesLost", "playoutDoublingAdvantage"]), json_values)
def test_any_value_is_either_played_or_refused_cleanly(read, field, value):
    with contextlib.suppress(InputError):
        (query,) = read(json.dumps(QUERY | {field: value}))
        assert to_position(query, False).turn == len(query.moves)
