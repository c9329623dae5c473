import json

import pytest
from pydantic.alias_generators import to_camel

from katafleet.common.errors import KatafleetError
from katafleet.configs import DEFAULT_PRESET, load_config
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn import choose_backend
from katafleet.nn.machine.devices import Gpu
from katafleet.nn.machine.host import cpu_name
from katafleet.nn.machine.tuned import TUNED_FIELDS, save_tuned
from katafleet.tuning import Candidate, Trial, as_tuned, bench_in_child, search_settings
from tests.katafleet.test_job_sync_verify import invoke

MI300X = Gpu("amd", "AMD MI300X (gfx942, 304 CUs)", "GPU-1", "0000:0c:00.0", "gfx942")


@pytest.fixture(autouse=True)
def _own_settings_folder(monkeypatch, tmp_path):
    monkeypatch.setattr("katafleet.nn.machine.tuned.cache_dir", lambda name: tmp_path)


def timer(gains, broken=()):
    def measure(candidate):
        load_config(DEFAULT_PRESET, candidate.overrides())
        words, speed = str(candidate).split(), 1000
        if set(words) & set(broken):
            return Trial(candidate, failure="failed its self-check")
        for word in words:
            speed *= gains.get(word, 1)
        return Trial(candidate, speed)

    return measure


def test_only_clear_gains_that_pass_the_self_check_are_kept():
    gains = {
        "migraphxChannelsLast=true": 2,
        "migraphxWinograd=false": 1.2,
        "nnMaxBatchSize=512": 1.01,
        "nnBatchesInFlight=3": 1.1,
    }
    winner, trials = search_settings(MI300X, EvaluatorConfig(), timer(gains, ["migraphxChannelsLast=true"]))
    assert str(winner) == "migraphx migraphxWinograd=false nnBatchesInFlight=3: 1,320 evals/s"
    assert [str(trial.candidate) for trial in trials if trial.failure] == ["migraphx migraphxChannelsLast=true"]


def test_another_layout_or_back_end_may_stand_in_for_a_broken_default(monkeypatch):
    monkeypatch.setattr("katafleet.tuning.importlib.util.find_spec", lambda name, package=None: object())
    assert search_settings(MI300X, EvaluatorConfig(), timer({}, ["migraphx"]))[0].candidate == Candidate("torch")
    with pytest.raises(KatafleetError, match=r"no candidate works.*self-check"):
        search_settings(MI300X, EvaluatorConfig(), timer({}, ["migraphx", "torch"]))


def test_keys_that_the_config_sets_are_not_tried():
    _, trials = search_settings(MI300X, EvaluatorConfig(nnMaxBatchSize=192), timer({}), exhaustive=True)
    tried = {key for trial in trials for key in trial.candidate.settings}
    assert "migraphxExhaustiveTune" in tried and "nnMaxBatchSize" not in tried


def test_every_key_that_is_tried_is_saved():
    _, trials = search_settings(MI300X, EvaluatorConfig(), timer({}), exhaustive=True)
    assert {key for trial in trials for key in trial.candidate.settings} == set(map(to_camel, TUNED_FIELDS))


def test_auto_uses_the_winner_where_the_config_is_silent():
    winner = Trial(Candidate("onnxruntime", {"nnMaxBatchSize": 4, "nnBuckets": (1, 2)}), 100)
    path = save_tuned(as_tuned(winner, cpu_name(), "some-net"))
    choice = choose_backend("auto", EvaluatorConfig(nnMaxBatchSize=3), [])
    assert (choice.config.nn_max_batch_size, choice.config.nn_buckets) == (3, (1, 2))
    assert "tune" in choice.reason and "some-net" in choice.reason
    assert choose_backend("onnxruntime", EvaluatorConfig(), []).config == EvaluatorConfig()
    path.write_text("{")
    assert choose_backend("auto", EvaluatorConfig(), []).config == EvaluatorConfig()


def test_an_old_files_batches_for_each_thread_do_not_become_the_devices():
    tuned = as_tuned(Trial(Candidate("onnxruntime", {"nnMaxBatchSize": 4, "nnBatchesInFlight": 1}), 1), cpu_name(), "a")
    for version, in_flight in ((1, None), (2, 1)):
        save_tuned(tuned.model_copy(update={"format": version}))
        config = choose_backend("auto", EvaluatorConfig(), []).config
        assert (config.nn_max_batch_size, config.nn_batches_in_flight) == (4, in_flight)


def test_a_candidate_is_timed_by_bench():
    def bench(candidate):
        return bench_in_child(
            candidate, config=[DEFAULT_PRESET], overrides=["engineThreads=1"], model=None, seconds=0.3
        )

    assert bench(Candidate("onnxruntime", {"nnBuckets": (1, 2)})).evals_per_s > 0
    assert bench(Candidate("cuda")).failure.startswith("there is no back end 'cuda'")


def test_the_command_reports_the_winner_and_the_flags_for_a_fleet(monkeypatch, tmp_path):
    def measure(candidate, **_):
        return Trial(candidate, 200 if candidate == Candidate("onnxruntime", {"nnMaxBatchSize": 4}) else 100)

    monkeypatch.setattr("katafleet.tuning.find_gpus", list)
    monkeypatch.setattr("katafleet.tuning.bench_in_child", measure)
    assert invoke("tune").stdout.endswith("give a fleet's job: --set nnMaxBatchSize=4\n")
    report = json.loads(invoke("tune", "--json").stdout)
    assert report["winner"] == max(report["trials"], key=lambda trial: trial["evals_per_s"])
    assert [report["saved"]] == list(map(str, tmp_path.iterdir()))
