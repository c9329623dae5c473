import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.configs import Config, load_config, parse_config, with_bot_names, with_bots, with_games
from katafleet.configs.cfg import katago_keys as katago
from katafleet.configs.config import all_keys
from tests.support import in_process

MATCH = "numBots = 3\nnumGamesTotal = 12\n"
GATE = "numGamesPerGating = 10\n"


def survives_the_text_form(config):
    return parse_config(config.to_text()) == config == pickle.loads(pickle.dumps(config))


def test_katagos_gatekeeper_config_loads_unchanged(shared):
    config = load_config(str(shared / "katago-configs/gatekeeper1.cfg"), kind="gatekeeper")
    match = config.match
    assert (match.is_gate, match.games, match.pairs) == (True, 200, ((0, 1), (1, 0)))
    assert (match.allow_resignation, match.resign_threshold, match.resign_consec_turns) == (True, -0.9, 5)
    assert [bot.search for bot in match.bots] == [config.search] * 2
    search = config.search
    assert (search.max_visits, search.policy_optimism, search.root_policy_optimism) == (150, 1, 0)
    assert (search.use_uncertainty, search.use_noise_pruning, config.play.compensate_komi_visits) == (True, False, 100)
    assert survives_the_text_form(config)


@pytest.mark.parametrize(("name", "kind"), [("gate", "gatekeeper"), ("match", "match")])
def test_presets_load_without_notices_and_only_for_their_command(name, kind):
    config = load_config(name, kind=kind)
    assert (config.notices, config.kind) == ((), kind)
    assert survives_the_text_form(config)
    for other in {"selfplay", "match", "gatekeeper"} - {kind}:
        with pytest.raises(InputError, match=f"not a {other} config.*`katafleet {kind}`"):
            load_config(name, kind=other)
    with pytest.raises(InputError, match="must say how many games"):
        load_config("quick", kind=kind)


def test_a_gate_searches_as_selfplay_does_and_a_match_has_its_own_defaults():
    assert parse_config(GATE).match.bots[1].search == Config().search
    config = parse_config(MATCH + "policyOptimism1 = 0.1\npolicyOptimism2 = 0\nrootPolicyOptimism2 = 0.5")
    changed = {name: value for name, value in config.match.bots[0].search if value != getattr(Config().search, name)}
    assert changed == {
        "cpuct_utility_stdev_scale": 0.85,
        "policy_optimism": 1,
        "root_policy_optimism": 0.2,
        "use_noise_pruning": True,
        "use_uncertainty": True,
        "use_non_buggy_lcb": True,
    }
    assert [bot.search.root_policy_optimism for bot in config.match.bots] == [0.2, 0.1, 0.5]
    assert (config.play.compensate_komi_visits, config.play.compensate_after_policy_init_prob) == (100, 1)


def test_a_bots_own_key_beats_the_plain_one_and_its_defaults_follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = parse_config(
        MATCH + "maxVisits = 50\nMAX_VISITS_1 = 1\nrootNoiseEnabled2 = true\nnnModelFile = b6/model.bin.gz\n"
        "nnModelFile2 = a,b.bin.gz\nbotName1 = weak"
    )
    bots = config.match.bots
    assert [bot.search.max_visits for bot in bots] == [50, 1, 50]
    assert [bot.search.root_fpu_reduction_max for bot in bots] == [0.1, 0.1, 0]
    assert [bot.name for bot in bots] == ["b6-0", "weak", "a,b.bin.gz"]
    assert [bot.model_file for bot in bots[1:]] == [f"{tmp_path}/b6/model.bin.gz", f"{tmp_path}/a,b.bin.gz"]
    assert config.game_settings()["maxVisits1"] == "1"
    assert not {"nnModelFile0", "gamesInFlight"} & config.game_settings().keys()
    assert survives_the_text_form(config)


@pytest.mark.parametrize(
    ("keys", "pairs"),
    [
        ("", "01 10 02 20 12 21"),
        ("includeBots=0,2", "02 20"),
        ("secondaryBots=1,2", "01 10 02 20"),
        ("includeBots=0,1 extraPairs=2-0,1-1", "01 10 20 02 11 11"),
        ("includeBots=0 extraPairs=2-0 extraPairsAreOneSidedBW=true", "20"),
        ("numBots=1", "00"),
    ],
)
def test_the_pairs_of_a_round(keys, pairs):
    config = parse_config(MATCH, keys.split())
    assert config.match.pairs == tuple((int(black), int(white)) for black, white in pairs.split())
    assert survives_the_text_form(config)


@pytest.mark.parametrize(
    ("text", "keys", "part"),
    [
        (MATCH, "secondaryBots=3", "the last is 2"),
        (MATCH, "extraPairs=0-3", "extraPairs names bot 3"),
        (MATCH, "includeBots=1", "no two bots"),
        (MATCH, "maxVisits1=0", "maxVisits1 = 0: should be greater"),
        (MATCH, "maxVisist1=9", "did you mean maxVisits1?"),
        (MATCH, "maxVisits01=9", "did you mean maxVisits1?"),
        (MATCH, "maxVisits=1e8 maxPlayouts0=60", "maxVisits = 100000000 is too many"),
        (MATCH, "numSearchThreads1=0", "from 1 to 4096"),
        (MATCH, "rules=japanese", "keys such as scoringRules"),
        (MATCH, "maxTime2=5", "time limits"),
        (MATCH, "komiMean1=5", "all bots and nets alike: set komiMean"),
        (GATE, "cudaUseFP16-1=false", "same precision"),
        (MATCH, "nnPrecision1=4bit", "expected one of FP32, FP16, 8bit"),
        (GATE, "nnPrecision1=8bit", "same settings: set nnPrecision"),
        (MATCH, "avoidSgf2PatternUtility0=0.1", "avoiding patterns"),
        (MATCH, "dynamicSelfKomiBonusMin=1", "above dynamicSelfKomiBonusMax"),
        (MATCH, "dynamicSelfKomiBonusMax=0.3", "multiple of 0.5"),
        (MATCH, "dynamicSelfKomiBonusMax=2 extraPairs=1-1", "plays itself"),
        (MATCH, "drawRandRadius=0.1", "only selfplay"),
        (GATE, "numGamesPerGating=0", "numGamesPerGating = 0: should be greater"),
        (GATE, "maxVisits1=9", "same settings: set maxVisits"),
        (GATE, "numBots=3", "several bots"),
    ],
)
def test_refusals_name_the_cause_once(text, keys, part):
    with pytest.raises(InputError, match="cannot be used") as caught:
        parse_config(text, keys.split())
    assert part in str(caught.value)


def test_a_bot_may_have_its_own_precision():
    config = parse_config(MATCH, ["useFP16=false", "nnPrecision1=8BIT"])
    assert [config.for_bot(bot).evaluator.wants_fp16 for bot in (0, 1)] == [False, True]
    assert config.for_bot(1).evaluator.nn_precision == "8bit"
    assert parse_config(config.to_text()) == config


def test_katagos_key_for_one_nets_precision_counts_the_nets_that_play():
    nets = "numBots=4 includeBots=1,2,3 nnModelFile0=idle nnModelFile1=a nnModelFile2=a nnModelFile3=b"
    for number, precisions in enumerate([[None, "FP32", "FP32", None], [None, None, None, "FP32"], [None] * 4]):
        config = parse_config(MATCH, [*nets.split(), f"cudaUseFP16-{number}=false"])
        assert [bot.precision for bot in config.match.bots] == precisions
    assert "cudaUseFP16-2" in config.notices[0]


@pytest.mark.parametrize(
    ("keys", "visits", "playouts"),
    [
        ("maxPlayouts=5000", [5000] * 3, [5000] * 3),
        ("maxVisits=1 maxVisits1=1e8 maxPlayouts1=9", [1, 9, 1], [None, 9, None]),
        ("maxVisits=50 maxVisits1=100 maxPlayouts=60", [50, 60, 50], [None, 60, None]),
        ("maxVisits=1e9 maxPlayouts0=7 maxPlayouts1=8 includeBots=0,1", [7, 8, 10**9], [7, 8, None]),
    ],
)
def test_playouts_limit_a_bot_beside_any_visits_or_none(keys, visits, playouts):
    config = parse_config(MATCH, keys.split())
    assert [(it.full_visits, it.max_playouts) for it in config.searches] == list(zip(visits, playouts, strict=True))
    assert (config.notices, parse_config(config.to_text()).notices) == ((), ())
    assert survives_the_text_form(config)


@pytest.mark.parametrize(
    ("text", "keys"), [(MATCH, "numSearchThreads=8 numSearchThreads1=2"), (GATE, "numSearchThreads=4")]
)
def test_several_search_threads_play_as_one_with_one_notice(text, keys):
    config = parse_config(text, keys.split())
    assert config == parse_config(text)
    assert ["one thread" in notice for notice in config.notices] == [True]


def test_a_schedule_may_list_thousands_of_games_as_long_as_a_job_can_store_it():
    pairs = [(game % 24, game * 7 % 23) for game in range(3000)]
    keys = ["numBots=24", "includeBots=0", "extraPairsAreOneSidedBW=true"]
    schedule = "extraPairs = " + ",".join(f"{black}-{white}" for black, white in pairs)
    config = parse_config(MATCH + schedule, keys)
    assert config.match.pairs == tuple(pairs)
    assert survives_the_text_form(config)
    names = [f"botName{bot}={'n' * 4096}" for bot in range(255)]
    with pytest.raises(InputError, match="over 1 MiB: shorten extraPairs"):
        parse_config(MATCH + schedule, [*keys, "numBots=255", *names])


def test_a_feature_that_we_lack_is_refused_for_one_bot_too():
    for name in katago.UNSUPPORTED.keys() - {"numBots", "recordTreePositions", "numSearchThreads", *all_keys("match")}:
        with pytest.raises(InputError, match=f"{name}1 = .*does not implement"):
            parse_config(MATCH, [f"{name}1={'true' if katago.UNSUPPORTED[name].off is False else 3}"])


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (MATCH, "cheapSearchProb=0.5 dataBoardLen=9 fancyKomiVarying=true maxVisits3=9 botName=x useReanalyze=true"),
        (MATCH + "maxVisits = 50", "maxPlayouts1=50 playoutDoublingAdvantagePla=WHITE logAllGTPCommunication=true"),
        (MATCH + "scoringRules = AREA", "rules=japanese hintPosesDir=x"),
        (GATE, "initGamesWithPolicy=true dynamicSelfKomiBonusMax=3 nnModelFile=x numGamesTotal=5 includeBots=1"),
    ],
)
def test_keys_that_katago_would_ignore_change_nothing_and_are_named(text, keys):
    config = parse_config(text, keys.split())
    assert config == parse_config(text)
    assert all(key.partition("=")[0] in config.notices[0] for key in keys.split())


@given(st.lists(st.text(max_size=6) | st.text("#=, \"'\\\n", max_size=4), min_size=2, max_size=2))
def test_any_names_survive_the_text_form(names):
    gate = parse_config(GATE + "useUncertainty = true")
    named, rating = with_games(with_bot_names(gate, names), 4), with_bots(gate, names, [(1, 0)], 6)
    assert (named.match.games, rating.match.games, rating.match.pairs) == (4, 6, ((1, 0),))
    assert survives_the_text_form(named)
    assert survives_the_text_form(rating)


_NAMES = st.sampled_from([*all_keys("match"), *katago.UNSUPPORTED, *katago.OTHER_NAMES, "botName", "nnModelFile"])
_WORDS = st.text("0129.,-e \"'#\\~", max_size=5) | st.sampled_from(["0", "1", "0.3", "9", "auto", "0-1"])
_SETTINGS = st.builds("{}{}={}".format, _NAMES, st.sampled_from(["", "", "0", "1", "7"]), _WORDS)


@settings(max_examples=200)
@given(st.sampled_from([MATCH, GATE]), st.lists(_SETTINGS, max_size=3))
def test_any_settings_are_refused_or_survive_the_text_form(text, overrides):
    try:
        config = parse_config(text, overrides)
    except InputError:
        return
    assert survives_the_text_form(config)


def test_config_show_infers_the_command_from_the_config():
    shown = json.loads(in_process("config", "show", "--config", "match", "--set", "maxVisits1=7", "--json").stdout)
    assert (shown["maxVisits"], shown["maxVisits1"], shown["useNoisePruning"]) == (400, 7, True)
    assert "cheapSearchProb" not in shown
