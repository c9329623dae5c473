"""Tests the GPU path's outputs, failures and program cache, against a strict fake of ROCm."""

import ctypes
import errno
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from katafleet.common.errors import KatafleetError
from katafleet.configs import parse_config
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn import SelfCheckError, choose_backend, random_net
from katafleet.nn.migraphx_backend import backend, cache, compiler, hip, library, support
from katafleet.nn.precision import Precision
from katafleet.worker.inspection.evaluation import evaluate_positions
from katafleet.worker.inspection.queries import read_queries
from tests.nn.helpers import (
    MI300X,
    MIXED,
    TINY,
    assert_close,
    boards,
    collect,
    evaluator,
    framed,
    record_batches,
    run,
    run_natively,
    submit,
    tiny_net,
)
from tests.nn.migraphx_backend.fake_rocm import FakeRocm
from tests.support import DATA, TOOLS


class Node:
    """A machine with the fake in place of ROCm, which compiles in this process."""

    def __init__(self, monkeypatch, folder):
        self.monkeypatch, self.folder = monkeypatch, folder
        self.gpu, self.compilations, self.fakes = MI300X, [], []
        (folder / "lib").mkdir()
        self.library = folder / "lib" / library.SONAME
        self.library.write_bytes(b"build 1")
        monkeypatch.setenv("KATAFLEET_CACHE", str(folder / "cache"))
        monkeypatch.setattr(backend, "amd_gpus", lambda: [self.gpu])
        monkeypatch.setattr(compiler, "compile_in_child", self.compile)
        self.install()

    def install(self, **options):
        self.rocm = FakeRocm(**options)
        self.fakes.append(self.rocm)
        migraphx, runtime = library.Migraphx(self.rocm.library, self.library), hip.Hip(self.rocm.library)
        for module in (backend, compiler, support):
            self.monkeypatch.setattr(module, "load_migraphx", lambda: migraphx)
        for module in (backend, compiler):
            self.monkeypatch.setattr(module, "load_hip", lambda: runtime)

    def compile(self, folder, buckets, target, exhaustive, variables):
        self.compilations.append(variables)
        problems = Path(variables["MIGRAPHX_PROBLEM_CACHE"])
        self.known_problems = json.loads(problems.read_text())
        found = [[{"problem": len(self.compilations)}, "a solution"], [{"problem": "unsolved"}, None]]
        problems.write_text(json.dumps(self.known_problems + found))
        compiler.compile_here(folder, buckets, target, exhaustive)

    def open(self, *net, **options):
        options = {"max_batch": 4, "nnBuckets": (2,), "useFP16": False} | options
        return evaluator(*net, backend="auto", gpus=[self.gpu], **options)

    def programs(self):
        return sorted(self.folder.glob("cache/migraphx/*.mxr"))


@pytest.fixture
def node(monkeypatch, tmp_path):
    node = Node(monkeypatch, tmp_path)
    yield node
    for fake in node.fakes:
        assert fake.violations == []
        assert fake.objects == {}, "something was not freed"


class Shared(dict):
    put = dict.__setitem__


@pytest.mark.parametrize(
    "rocm", [{}, {"float_code": 3}, {"transposed": ("policy", "ownership")}], ids=["rocm 7.2", "rocm 7.0", "strides"]
)
def test_batches_in_flight_get_their_own_outputs(node, rocm, monkeypatch):
    node.install(**rocm)
    on_gpu, on_cpu = node.open(slots=2), evaluator()
    buckets, seconds = record_batches(on_gpu, monkeypatch)
    batches = boards(4, 7, seed=1), boards(1, 7, seed=2)
    for slot, rows in zip(on_gpu.slots, batches, strict=True):
        submit(slot, rows)
    for slot, rows in reversed(list(zip(on_gpu.slots, batches, strict=True))):
        assert_close(collect(slot, rows), run(on_cpu.slots[0], rows))
    assert (buckets, len(seconds)) == ([4, 2], 2)
    assert 0 < sum(seconds) < 1e-4
    on_gpu.close()


def test_a_smaller_frame_has_its_own_programs_which_the_next_net_reuses(node):
    net, rows = tiny_net(MIXED), framed(boards(3, 4), 7)
    opened = [node.open(net, smaller_frames=(4,)) for _ in range(2)]
    assert (len(node.compilations), len(node.programs())) == (2, 4)
    expected = run(evaluator(net).slots[0], rows)
    for each, frame in zip(opened, (4, 7), strict=True):
        assert_close(run(each.slots[0], rows, frame), expected)
        each.close()


@pytest.mark.parametrize("keys", [{}, {"migraphxChannelsLast": True}, {"migraphxWeightsAsInputs": False}], ids=str)
def test_two_nets_of_one_shape_each_get_their_own_outputs(node, keys):
    nets = TINY, random_net("tiny", 1)
    opened = [node.open(net, slots=5, **keys) for net in nets]
    batches = [(net, slot) for net, each in zip(nets, opened, strict=True) for slot in each.slots[::2]]
    rows = [boards(3, 7, seed=seed) for seed in range(len(batches))]
    for (_, slot), each in zip(batches, rows, strict=True):
        submit(slot, each)
    for (net, slot), each in zip(batches, rows, strict=True):
        assert_close(collect(slot, each), run(evaluator(net).slots[0], each))
    opened[0].close()
    assert_close(run(opened[1].slots[0], rows[0]), run(evaluator(nets[1]).slots[0], rows[0]))
    opened[1].close()


def test_the_native_calls_run_a_batch_and_a_failed_one_leaves_the_stream_usable(node):
    opened, rows = node.open(), boards(4, 7, seed=3)
    slot = opened.slots[0]
    for name, array in vars(rows).items():
        getattr(slot.inputs, name)[:] = array
    node.rocm.failing["migraphx_program_run_async"] = node.rocm.calls["migraphx_program_run_async"] + 1
    with pytest.raises(KatafleetError, match="failed in program_run_async"):
        run_natively(slot, 4)
    run_natively(slot, 4)
    assert_close(collect(slot, rows), run(evaluator().slots[0], rows))
    opened.close()


def test_two_nets_hold_one_mutex_while_they_queue_on_a_shared_stream(node):
    opened = [node.open(net) for net in (TINY, random_net("tiny", 1))]
    (mutex,) = {call.arguments[0] for it in opened for call in it.slots[0].native_calls(4) if len(call.arguments) == 6}
    tries = set()

    def while_queueing(name, like):
        tries.add(ctypes.CDLL(None).pthread_mutex_trylock(ctypes.c_void_p(mutex)))
        return like

    node.rocm.spoil = while_queueing
    for each in opened:
        run_natively(each.slots[0], 4)
        each.close()
    assert tries == {errno.EBUSY}


def test_the_engine_gets_katagos_answers_through_the_native_calls(node, tmp_path):
    expected, compare = DATA / "net-answers" / f"net-{MIXED}.jsonl.gz", [sys.executable, TOOLS / "compare-oracle"]
    (tmp_path / "in.jsonl").write_bytes(subprocess.check_output([*compare, "--strip", expected]))
    config = parse_config("", overrides=["useFP16=false", "nnMaxBatchSize=4"])
    choice = choose_backend("auto", config.evaluator, [MI300X])
    lines = evaluate_positions(read_queries(tmp_path / "in.jsonl"), config, tiny_net(MIXED), choice, None)
    (tmp_path / "out.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    subprocess.run([*compare, expected, tmp_path / "out.jsonl"], check=True)
    assert node.rocm.calls["hipEventSynchronize"] > node.rocm.calls["hipEventElapsedTime"], "only `wait` reads the time"


def test_outputs_that_need_reordering_are_left_to_python(node):
    node.install(transposed=("policy",))
    opened = node.open(nnBuckets=(1,))
    assert [opened.slots[0].native_calls(bucket) for bucket in opened.buckets] == [(), ()]
    opened.close()


def test_a_gpu_uses_fp16_by_default(node):
    opened = node.open(useFP16=None)
    assert opened.precision is Precision.FP16
    opened.close()


def test_play_neither_waits_in_submit_nor_allocates_nor_compiles(node):
    opened = node.open()
    before = node.rocm.calls.copy()
    submit(opened.slots[0], boards(3, 7))
    launch = {
        "hipEventRecord": 2,
        "hipMemcpyAsync": 6,
        "migraphx_program_run_async": 1,
        "migraphx_arguments_destroy": 1,
    }
    assert node.rocm.calls - before == launch
    opened.slots[0].wait()
    wait = {"hipEventSynchronize": 1, "hipEventElapsedTime": 1}
    assert node.rocm.calls - before == launch | wait
    opened.close()


def test_closing_waits_for_a_batch_in_flight(node):
    opened = node.open()
    submit(opened.slots[0], boards(3, 7))
    opened.close()
    opened.close()
    assert node.rocm.objects == {}


@pytest.mark.parametrize(
    ("function", "call"),
    [
        ("hipSetDevice", 1),
        ("hipHostMalloc", 1),
        ("hipMalloc", 2),
        ("hipStreamCreateWithFlags", 2),
        ("hipMemcpyAsync", 5),
        ("hipEventSynchronize", 1),
        ("migraphx_parse_onnx_buffer", 1),
        ("migraphx_program_compile", 2),
        ("migraphx_save", 1),
        ("migraphx_load", 3),
        ("migraphx_argument_create", 4),
        ("migraphx_program_run_async", 2),
    ],
)
def test_a_failed_call_is_named_and_leaks_nothing(node, function, call):
    node.rocm.failing[function] = call
    with pytest.raises(KatafleetError, match=f"failed in {function.removeprefix('migraphx_')}"):
        node.open(slots=2)
    assert not list(node.folder.glob("cache/migraphx/compiling-*"))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("policy", lambda like: like[:, 1:].copy(), r"policy as \[2, 49\]"),
        ("values", lambda like: like.astype(np.float16), "values as .* not .* of float32"),
        ("planes", np.asfortranarray, "planes in an order of its own"),
    ],
)
def test_a_program_with_other_shapes_is_refused(node, name, change, message):
    node.install(spoil=lambda parameter, like: change(like) if parameter == name else like)
    with pytest.raises(KatafleetError, match=message):
        node.open()


def test_ignoring_strides_would_fail_the_self_check(node, monkeypatch):
    node.install(transposed=("policy",))
    monkeypatch.setattr("katafleet.nn.migraphx_backend.program.Shape.in_row_order", True)
    with pytest.raises(SelfCheckError, match=r"migraphx \(AMD MI300X.*policy\["):
        node.open(useFP16=True)


def test_programs_are_compiled_again_only_if_something_that_shapes_them_changes(node, monkeypatch):
    def compiles(*net, **options):
        before = len(node.compilations)
        node.open(*net, **{"max_batch": 2} | options).close()
        return len(node.compilations) > before

    assert compiles()
    assert not compiles(slots=2)
    for name in ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_LOG_LEVEL"):
        monkeypatch.setenv(name, "of this job")
    assert not compiles()
    assert not compiles(random_net("tiny", 1))
    assert compiles(migraphxWeightsAsInputs=False)
    assert node.known_problems == [[{"problem": 1}, "a solution"]]
    assert compiles(random_net("tiny", 1), migraphxWeightsAsInputs=False)
    for change in (
        {"max_batch": 3},
        {"frame": 5},
        {"full_frame": True},
        {"useFP16": True},
        {"migraphxExhaustiveTune": True},
    ):
        assert compiles(**change)
    assert compiles(migraphxChannelsLast=True)
    assert node.compilations[-1]["MIGRAPHX_ENABLE_NHWC"] == "1"
    monkeypatch.setenv("MIGRAPHX_MLIR_USE_SPECIFIC_OPS", "~attention,convolution")
    assert compiles()
    assert compiles(migraphxWinograd=True)
    assert node.compilations[-1]["MIGRAPHX_MLIR_USE_SPECIFIC_OPS"] == "~attention,~convolution,~fused_convolution"
    node.gpu = replace(MI300X, name="AMD MI300X (gfx942, 38 CUs)")
    assert compiles()
    node.library.write_bytes(b"build 2")
    node.install()
    assert compiles()
    assert not compiles()


@pytest.mark.parametrize(
    ("architecture", "given", "expected"),
    [
        ("gfx942", "", ""),
        ("gfx950", "", "attention"),
        ("gfx950", "dot", "dot,attention"),
        ("gfx950", "~attention", "~attention"),
        ("gfx950", "!attention", "!attention"),
    ],
)
def test_attention_is_fused_on_gfx950_unless_the_user_forbids_it(node, monkeypatch, architecture, given, expected):
    monkeypatch.setenv("MIGRAPHX_MLIR_USE_SPECIFIC_OPS", given)
    node.gpu = replace(MI300X, name=f"AMD GPU ({architecture}, 256 CUs)", architecture=architecture)
    node.open().close()
    assert node.compilations[-1]["MIGRAPHX_MLIR_USE_SPECIFIC_OPS"] == expected


@pytest.mark.parametrize(
    ("keys", "environment", "layout"),
    [
        ({}, {}, "channels_first"),
        ({"migraphxChannelsLast": True}, {}, "channels_last"),
        ({}, {"MIGRAPHX_ENABLE_NHWC": "yes"}, "channels_last"),
        ({}, {"MIGRAPHX_GPU_OPTIONS": "{convolution_layout:channels_last}"}, "channels_last"),
        (
            {"migraphxChannelsLast": False},
            {"MIGRAPHX_GPU_OPTIONS": '{"convolution_layout": "channels_last"}'},
            "channels_first",
        ),
    ],
)
def test_old_and_new_releases_get_the_same_layout_and_tuning_file(node, monkeypatch, keys, environment, layout):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    node.open(**keys).close()
    (variables,) = node.compilations
    options = {"convolution_layout": layout, "problem_cache_files": [variables["MIGRAPHX_PROBLEM_CACHE"]]}
    assert json.loads(variables["MIGRAPHX_GPU_OPTIONS"]) == options
    assert variables["MIGRAPHX_ENABLE_NHWC"] == str(int(layout == "channels_last"))


def test_the_users_own_gpu_options_are_kept_or_refused(node, monkeypatch):
    monkeypatch.setenv("MIGRAPHX_GPU_OPTIONS", '{other:true, limit:1e3, problem_cache_files:["/a b.json"]}')
    node.open().close()
    options = json.loads(node.compilations[0]["MIGRAPHX_GPU_OPTIONS"])
    assert (options["other"], options["limit"], options["problem_cache_files"][1:]) == (True, 1000, ["/a b.json"])
    monkeypatch.setenv("MIGRAPHX_GPU_OPTIONS", "channels_last")
    with pytest.raises(KatafleetError, match="MIGRAPHX_GPU_OPTIONS cannot be read"):
        node.open()


def test_a_compile_that_saves_no_tuning_results_is_reported(node, monkeypatch, caplog):
    node.open().close()
    assert "no tuning results" not in caplog.text
    monkeypatch.setattr(compiler, "compile_in_child", lambda *arguments: compiler.compile_here(*arguments[:-1]))
    node.open(migraphxExhaustiveTune=True).close()
    assert "no tuning results" in caplog.text


def test_a_damaged_program_is_replaced(node):
    node.open().close()
    node.programs()[0].write_bytes(b"[")
    node.open().close()
    assert (len(node.compilations), len(node.programs())) == (2, 2)


def test_a_fleet_compiles_once(node):
    shared = Shared()
    for compilations, damage in ((1, False), (1, True), (2, False)):
        node.open(programs=shared).close()
        assert (len(node.compilations), len(shared)) == (compilations, 3), "two programs and the tuning results"
        for path in node.programs():
            path.unlink()
        if damage:
            shared[max(shared, key=lambda key: len(shared[key]))] += b"x"


def test_another_node_starts_from_the_fleets_tuning_results(node, monkeypatch):
    shared = Shared()
    node.open(programs=shared).close()
    monkeypatch.setenv("KATAFLEET_CACHE", str(node.folder / "another"))
    node.open(programs=shared, frame=5).close()
    assert node.known_problems == [[{"problem": 1}, "a solution"]]


def test_what_was_tuned_beside_a_playing_net_is_not_kept_for_an_idle_device(node):
    playing = node.open()
    for _ in range(2):
        node.open(frame=5).close()
    assert len(node.compilations) == 2
    playing.close()
    node.open(frame=5).close()
    assert len(node.compilations) == 3
    assert node.known_problems == [[{"problem": 1}, "a solution"]]


def test_the_programs_used_longest_ago_make_room(node, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1)
    node.open().close()
    old = node.programs()
    for path in old:
        os.utime(path, (0, 0))
    node.open(frame=5).close()
    assert len(node.programs()) == 2
    assert not set(old) & set(node.programs())


def test_a_device_without_code_is_refused_before_any_call(node, monkeypatch):
    (node.library.parent / "libmigraphx_device.so.2").write_bytes(b"\0hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-\0")
    with pytest.raises(KatafleetError, match="MIGraphX has no code for gfx942, only for gfx90a"):
        choose_backend("auto", EvaluatorConfig(), [MI300X])
    assert not node.rocm.calls
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "9.0.10")
    assert choose_backend("auto", EvaluatorConfig(), [MI300X]).name == "migraphx"
    (node.library.parent / "rocblas/library").mkdir(parents=True)
    (node.library.parent / "rocblas/library/TensileLibrary_lazy_gfx1100.dat").touch()
    with pytest.raises(KatafleetError, match="rocBLAS has no code for gfx90a, only for gfx1100"):
        choose_backend("auto", EvaluatorConfig(), [MI300X])


def test_the_library_is_looked_for_under_every_prefix(tmp_path):
    folders = ["mine/lib", "opt/rocm/lib", "opt/rocm/extras-10/lib", "opt/rocm-7.14.0/lib", "opt/rocm-7.2.4/lib"]
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / library.SONAME).touch()
    found = library.library_candidates(tmp_path, {"ROCM_PATH": str(tmp_path / "mine")})
    assert found == [tmp_path / folder / library.SONAME for folder in folders]
