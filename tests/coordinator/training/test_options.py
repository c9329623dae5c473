"""What `train` checks before it plays, and the defaults that it chooses."""

import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.configs import load_config
from katafleet.coordinator.training.checkout import Checkout
from katafleet.coordinator.training.housekeeping import least_missed_first
from katafleet.coordinator.training.options import TrainOptions
from katafleet.coordinator.training.recipe import MAX_EPOCH_SAMPLES, choose_recipe
from tests.coordinator.training.stand_in import KATAGO
from tests.support import in_process

ON_GPU = Checkout(Path(), "python", True, {})


def refusal(tmp_path, *arguments, katago=KATAGO):
    result = in_process("train", "--katago", katago, "--store", tmp_path / "store", *arguments)
    assert result.returncode == 2, result.stderr
    assert not list(tmp_path.glob("store*"))
    return result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--python no-such-python", "--python: no-such-python is not a program"),
        ("--model-kind b6c69", "such as b6c96"),
        ("--model-kind b6c96-meta", "needs SGF metadata"),
        ("--model-kind b6c96 -- -initial-checkpoint old.ckpt", "leave out --model-kind"),
        ("--samples-per-row 0", "--samples-per-row is 0.0: give a number above 0"),
        ("--minutes nan", "--minutes is nan"),
        ("--min-rows 500 --max-window 100", "is below --min-rows"),
        ("--dir s3://bucket/x", "is not a folder"),
        ("--job main --config small", "--config is for selfplay"),
        ("--job main --rate", "--rate is for selfplay"),
        ("--job main --gate-win-prop 0", "--gate-win-prop is for selfplay"),
        ("--job main --address auto", "--address is for selfplay"),
        ("-- -no-such-flag", "unrecognized arguments: -no-such-flag"),
        ("-- -quit-if", "-quit-if-no-data cannot be given"),
        ("-- -pos-len=19", "it is the config's dataBoardLen"),
        ("--min-rows 500 -- -batch-size 128 -multi-gpus 0,1", "must hold 2 batches of 256"),
        ("-- -samples-per-epoch 100", "must hold 16 batches of 64"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, stand_in, arguments, message):
    assert message in refusal(tmp_path, *arguments.split())


def test_a_checkout_that_could_not_train_is_refused(tmp_path, stand_in, monkeypatch):
    assert "there is no shuffle.py in" in refusal(tmp_path, katago=tmp_path)
    assert "overlaps the store" in refusal(tmp_path, "--dir", tmp_path / "store/inside")
    shutil.copytree(KATAGO, copy := tmp_path / "KataGo/python")
    (copy / "katago/train/data_processing_pytorch.py").write_text("")
    assert "older than KataGo 1.17" in refusal(tmp_path, katago=copy.parent)
    (copy / "shuffle.py").write_text("import no_such_library")
    assert "No module named 'no_such_library'" in refusal(tmp_path, katago=copy.parent)
    monkeypatch.setattr("katafleet.coordinator.training.checkout.find_gpus", lambda: ["a GPU"])
    assert "cannot use it" in refusal(tmp_path)


def test_a_folder_with_other_files_is_left_alone(tmp_path, stand_in):
    (mine := tmp_path / "mine/scratch/notes").parent.mkdir(parents=True)
    mine.touch()
    in_process("job", "submit", "main", "--store", tmp_path / "store")
    result = in_process(
        "train", "--katago", KATAGO, "--store", tmp_path / "store", "--job=main", "--dir", mine.parents[1]
    )
    assert result.returncode == 2 and "holds other files" in result.stderr and mine.exists()


def test_the_defaults_follow_the_boards_and_give_way_to_the_users_flags():
    def recipe(preset, *flags, **given):
        checkout = replace(ON_GPU, given={f"-{name.replace('_', '-')}": value for name, value in given.items()})
        return choose_recipe(load_config(preset), TrainOptions("", trainer_flags=list(flags)), checkout)

    small, large = recipe("small"), recipe("mi300x")
    assert 3000 < small.min_rows < 6000 and 50_000 < large.min_rows < 250_000
    assert {"-use-muon", "-no-compile", "-use-fp16"} <= {*small.trainer_flags} and large.compiles
    own = recipe("small", "-lr-scale", "2", "-use-bf16", lr_scale=2, use_bf16=True).trainer_flags
    assert "-lr-scale" in own and {"-use-muon", "-lr-schedule", "-use-fp16"}.isdisjoint(own)


@pytest.mark.parametrize("preset", ["quick", "small", "mi300x"])
def test_epochs_grow_with_the_window(preset):
    recipe = choose_recipe(load_config(preset), TrainOptions(""), ON_GPU)
    fewest, most = zip(*(recipe.epoch_sizes(window) for window in range(0, 10**6, 10**4)), strict=True)
    assert recipe.rows_for(fewest[0]) == recipe.min_rows and most[0] >= 256 * recipe.step_samples
    assert list(fewest) == sorted(fewest) and fewest[-1] == most[-1] == MAX_EPOCH_SAMPLES


@given(st.lists(st.floats(0, 1e9), max_size=30).map(sorted), st.integers(1, 30))
def test_thinning_keeps_the_number_asked_for_and_the_newest(times, keep):
    dropped = list(least_missed_first(times, keep))
    assert len({*dropped}) == len(dropped) == max(0, len(times) - keep) and len(times) - 1 not in dropped


def test_thinning_one_at_a_time_leaves_gaps_that_grow_with_age():
    kept = []
    for time in range(5000):
        kept.append(time)
        for place in least_missed_first(kept[:], 30):
            del kept[place]
    gaps = [later - earlier for earlier, later in pairwise(kept)]
    assert kept[0] == 0 and gaps[-2:] == [1, 1] and max(gaps) < 2500
