import json
import pickle
import shutil
from pathlib import Path

import pytest

from katafleet.common.errors import InputError
from katafleet.configs import DEFAULT_PRESET, Config, load_config, parse_config, preset_names, reference
from katafleet.configs.cfg import katago_keys as katago
from katafleet.configs.cfg.syntax import plain_key
from katafleet.configs.config import all_keys, section_types
from katafleet.configs.presets import find_preset
from katafleet.katago_options import load_katago_config
from tests.support import ROOT, in_process


def refusal(text, overrides=()):
    with pytest.raises(InputError) as caught:
        parse_config(text, overrides)
    return str(caught.value)


def test_katagos_selfplay_configs_load_unchanged_and_survive_the_text_form(shared):
    paths = [*(shared / "katago-configs").glob("selfplay*.cfg"), *(shared / "oracle").rglob("*.cfg")]
    assert len(paths) == 10
    for path in paths:
        config = load_config(str(path))
        assert parse_config(config.to_text()) == config

    main = load_config(str(shared / "katago-configs/selfplay8mainb18.cfg"))
    assert (main.search.max_visits, main.play.side_position_prob, main.setup.komi_auto) == (2000, 0.02, True)
    assert (main.frame, main.full_frame, len(main.setup.board_chances)) == (19, False, 13 * 13)
    [notice] = main.notices
    assert notice.count("cudaDeviceToUse") == notice.count("numGameThreads") == 1
    with pytest.raises(InputError, match="not a selfplay config"):
        load_config(str(shared / "katago-configs/gatekeeper1.cfg"))


@pytest.mark.parametrize("name", preset_names())
def test_presets_load_without_notices(name):
    config = load_config(name)
    assert config.notices == ()
    assert parse_config(config.to_text()) == config == pickle.loads(pickle.dumps(config))


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_can_be_copied_to_start_a_config_from(name, tmp_path):
    assert load_config(shutil.copy(find_preset(name), tmp_path)) == load_config(name)


def test_a_file_comes_before_a_preset_but_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("quick").mkdir()
    Path("small").write_text("maxVisits = 7")
    assert load_config(DEFAULT_PRESET).frame == 9
    assert load_config("small").search.max_visits == 7
    with pytest.raises(InputError, match=r"neither a config file nor a preset \(mi300x, quick, race, small\)"):
        load_config("quik")


def test_defaults_follow_the_keys_that_they_depend_on():
    assert parse_config("") == Config()
    config = parse_config(
        "rootPolicyTemperature=1.2\nfpuLossProp=0.1\nrootNoiseEnabled=true\nhandicapCompensateKomiProb=0.3"
    )
    search = config.search
    assert (search.root_policy_temperature_early, search.root_fpu_loss_prop) == (1.2, 0.1)
    assert (search.root_fpu_reduction_max, Config().search.root_fpu_reduction_max) == (0, 0.1)
    assert config.setup.fork_compensate_komi_prob == config.setup.sgf_compensate_komi_prob == 0.3


def test_board_chances_and_the_frame():
    mixed = parse_config("bSizes=7,9,13\nbSizeRelProbs=1,3,0\nallowRectangleProb=0.5")
    expected = {(7, 7): 5 / 32, (7, 9): 3 / 32, (9, 7): 3 / 32, (9, 9): 21 / 32}
    assert mixed.setup.board_chances == pytest.approx(expected)
    assert (mixed.frame, mixed.full_frame) == (9, False)
    rectangle = parse_config("bSizesXY=9-5")
    assert (rectangle.setup.board_chances, rectangle.frame, rectangle.full_frame) == ({(9, 5): 1}, 9, False)
    room = "bSizes=9,13\nbSizeRelProbs=1,0\n"
    assert parse_config(room).full_frame
    assert parse_config(room + "startPosesProb=0.1\nstartPosesFromSgfDir=x").frame == 13


def test_all_problems_come_in_one_message():
    message = refusal(
        "maxVisits=50\ncheapSearchProb=0.5\nmaxVisist=3\ncpuctExploration=11\nkoRules=SIMPLE,SUPER\n"
        "antiMirror=true\nnonsense\nbSizes=13\ndataBoardLen=9"
    )
    for part in (
        "7 problems",
        "cheapSearchVisits = 100 is above maxVisits = 50",
        "line 3: unknown key maxVisist: did you mean maxVisits?",
        "line 4: cpuctExploration = 11: should be less than or equal to 10",
        "line 5: koRules = SIMPLE,SUPER: expected one of SIMPLE, POSITIONAL, SITUATIONAL",
        "line 6: antiMirror = true: katafleet does not implement",
        "line 7: 'nonsense': expected `key = value`",
        "set dataBoardLen = 13",
    ):
        assert part in message


def test_a_refused_value_causes_no_false_conflict():
    message = refusal("maxVisits=lots\ncheapSearchProb=0.5\ncheapSearchVisits=900\nrootPolicyTemperature=0")
    assert "2 problems" in message


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ("maxVisits=1", "no policy target"),
        ("maxVisits=50 reduceVisits=true", "reducedVisitsMin = 100 is above"),
        ("reduceVisits=true reduceVisitsThresholdLookback=0", "Lookback"),
        ("maxVisits=20 normalAsymmetricPlayoutProb=0.1 maxAsymmetricRatio=8", "give it 21 or more"),
        ("cheapSearchProb=.5 cheapSearchVisits=6 handicapProb=.1 handicapAsymmetricPlayoutProb=1", "give it 7"),
        ("forkGameProb=0.1 forkGameMinChoices=40", "above forkGameMaxChoices"),
        ("policySurpriseDataWeight=0.6 valueSurpriseDataWeight=0.5", "more than 1"),
        ("scoringRules=TERRITORY hasButtons=false,true", "needs AREA"),
        ("komiAuto=true komiMean=7", "remove komiMean"),
        ("bSizes=9 bSizesXY=9-9", "exactly one"),
        ("bSizes=9,13 bSizeRelProbs=1", "one weight for each"),
        ("bSizes=9 bSizeRelProbs=0", "weight 0"),
        ("bSizes=9,25", "less than or equal to 19"),
        ("bSizesXY=9-7 allowRectangleProb=0.1", "list the rectangles"),
        ("bSizes=9,13 requireMaxBoardSize0=true", "only one, square size"),
        ("startPosesProb=0.5", "names no folder"),
        ("startPosesFromSgfDir=x", "needs startPosesProb"),
        ("maxVisits=1,000", "no comma"),
        ("maxVisits=2.5", "whole number"),
        ("komiMean=nan", "expected one number"),
        ("maxVisits=2e6", "set maxVisits or maxPlayouts to 1000000 or less"),
        ("maxPlayouts=50 cheapSearchProb=0.5", "above maxPlayouts = 50"),
        ("maxTime=5", "time limits"),
        ("hintPosesProb=0.1", "hintPosesDir names no folder"),
        ("numSearchThreads=2", "set it to 1"),
        ("useEvalCache=maybe", "true or false"),
        ("maxVisits=100 maxVisits0=50", "set maxVisits"),
    ],
)
def test_refusals_name_the_cause(settings, part):
    assert part in refusal("", settings.split())


@pytest.mark.parametrize(
    "settings",
    [
        "maxVisits=600 maxPlayouts=600 maxTime=1e20 maxVisits0=600",
        "useReanalyze=false reanalyzeProp=0.5",
        "hintPosesProb=0 hintPosesDir=x evalCacheMinVisits=3",
        "cudaUseFP16=true trtDeviceToUseThread3=1 gpuToUseModel0Thread1=1 eigenUseFP16=false",
        "sidePositionProb=0 forkSidePositionProb=0.5",
    ],
)
def test_keys_that_would_not_change_play_are_accepted(settings):
    assert parse_config("", settings.split()) == Config()


def test_each_missing_feature_is_accepted_when_off_and_refused_by_name_when_on():
    for name, (_, off) in katago.UNSUPPORTED.items():
        if off is not None:
            assert parse_config(f"{name} = {off}") == Config()
        assert name in refusal(f"{name} = {'true' if off is False else 3}")


def test_retired_keys_and_those_of_newer_back_ends_are_listed():
    keys = "fpuUseParentAverage numGamesTotal rocmDeviceToUseThread0 onnxProvider coremlDeviceToUse"
    config = parse_config("dataBoardLen = 19\n" + "".join(f"{key} = 1\n" for key in keys.split()))
    assert config == Config()
    assert all(key[:12] in config.notices[0] for key in keys.split())
    assert parse_config("rocmUseFP16 = false").evaluator.use_fp16 is False


def test_several_configs_combine_in_order(tmp_path):
    (tmp_path / "main.cfg").write_text("maxVisits = 8\nnnMaxBatchSize = 9")
    (tmp_path / "machine.cfg").write_text("nnMaxBatchSize = 4\nmaxMovesPerGame = 3")
    files = [str(tmp_path / "main.cfg"), str(tmp_path / "machine.cfg")]
    config = load_katago_config(files, ["maxMovesPerGame=2"], "selfplay")
    assert (config.search.max_visits, config.evaluator.nn_max_batch_size, config.play.max_moves_per_game) == (8, 4, 2)
    with pytest.raises(InputError, match=r"'absent\.cfg' is neither"):
        load_katago_config([files[0], "absent.cfg"], None, "selfplay")


def test_the_two_keys_of_precision_must_agree():
    assert parse_config("useFP16 = true\nnnPrecision = 8bit").evaluator.wants_fp16 is True
    assert parse_config("nnPrecision = fp32").evaluator.wants_fp16 is False
    for text in ("useFP16 = false\nnnPrecision = 8bit", "useFP16 = true\nnnPrecision = FP32"):
        assert "contradicts useFP16" in refusal(text)


def test_turning_fp16_off_for_a_gpu_carries_over():
    assert parse_config("cudaUseFP16 = false").evaluator.use_fp16 is False
    assert parse_config("cudaUseFP16 = false\nuseFP16 = true").evaluator.use_fp16 is True
    assert parse_config("cudaUseFP16 = false", ["cudaUseFP16="]).evaluator.use_fp16 is None


def test_every_key_has_one_owner_and_a_description():
    unused = [name for names in katago.NOT_APPLYING.values() for name in names]
    names = [*all_keys(), *unused, *katago.UNSUPPORTED, *katago.OTHER_NAMES]
    assert len(set(map(plain_key, names))) == len(names)
    keys = [key for key in {**all_keys(), **all_keys("match")}.values() if key.section != "match"]
    assert len(keys) == sum(len(kind.model_fields) for kind in section_types().values())
    assert all(key.field.description for key in keys)


def test_the_manual_has_todays_keys():
    page = (ROOT / "docs/config.md").read_text()
    assert page == reference.updated(page), "run: python -m katafleet.configs.reference docs/config.md"


def test_config_show_prints_a_config_or_one_message():
    shown = in_process("config", "show", "--config", "small", "--set", "maxVisits=200", "--set", "logMoves=true")
    assert parse_config(shown.stdout) == load_config("small", ["maxVisits=200"])
    assert "logMoves" in shown.stderr
    assert json.loads(in_process("config", "show", "--json").stdout)["bSizes"] == [9]
    refused = in_process("config", "show", "--set", "maxVisit=2")
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)
