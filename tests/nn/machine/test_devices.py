from dataclasses import replace
from types import SimpleNamespace

import pytest

from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn import choose_backend
from katafleet.nn.machine import devices, diagnosis
from katafleet.nn.machine.devices import Gpu, find_gpus
from katafleet.nn.machine.diagnosis import check_devices, check_host
from katafleet.nn.migraphx_backend import library, support
from tests.nn.helpers import add_amd_gpu

H100 = Gpu("nvidia", "NVIDIA H100", "GPU-1", "0000:0c:00.0")
MI300X = Gpu("amd", "AMD MI300X (gfx942, 304 CUs)", "GPU-0000000000abc002", "0000:02:00.0", "gfx942")


@pytest.fixture(autouse=True)
def _bare_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("KATAFLEET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(library, "SONAME", "libmigraphx_absent.so")
    monkeypatch.setattr(devices, "_query_nvml", list)


@pytest.fixture
def amd_node(tmp_path):
    add_amd_gpu(tmp_path, 0, version=0)
    for node in (2, 9, 10):
        add_amd_gpu(tmp_path, node)
    add_amd_gpu(tmp_path, 3, render_node=False)
    return tmp_path


def findings(root, **environ):
    return {finding.check: finding for finding in check_devices(root, environ)}


def test_the_topology_names_the_gpus_that_a_container_was_given(amd_node):
    (amd_node / "sys/class/kfd/kfd/topology/nodes/4").mkdir()
    gpus = find_gpus(amd_node, {})
    assert gpus[0] == MI300X
    assert [gpu.pci_address for gpu in gpus] == ["0000:02:00.0", "0000:09:00.0", "0000:0a:00.0"]


@pytest.mark.parametrize(
    ("environ", "buses", "status"),
    [
        ({}, [2, 9, 10], "ok"),
        ({"HIP_VISIBLE_DEVICES": "2, 0"}, [10, 2], "ok"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [9], "ok"),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, [10], "ok"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-0000000000ABC009"}, [9], "warning"),
        ({"HIP_VISIBLE_DEVICES": "0,7,1"}, [2], "warning"),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, [2], "failed"),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, [], "failed"),
        ({"HIP_VISIBLE_DEVICES": ""}, [], "failed"),
        ({"HIP_VISIBLE_DEVICES": "-1"}, [], "failed"),
    ],
)
def test_visibility_variables_filter_in_turn(amd_node, environ, buses, status):
    assert [int(gpu.pci_address[5:7], 16) for gpu in find_gpus(amd_node, environ)] == buses
    finding = findings(amd_node, **environ)["visibility"]
    assert (finding.status, bool(finding.remedy)) == (status, status != "ok")


def test_nvidia_gpus_are_found_through_the_driver(tmp_path):
    (tmp_path / "dev").mkdir()
    for minor in range(3):
        folder = tmp_path / f"proc/driver/nvidia/gpus/0000:0{minor}:00.0"
        folder.mkdir(parents=True)
        (folder / "information").write_text(
            f"Model: \t NVIDIA H100\nGPU UUID: \t GPU-{minor}f\nDevice Minor: \t {minor}\n"
        )
    for name in ("nvidiactl", "nvidia0", "nvidia2"):
        (tmp_path / "dev" / name).touch()
    assert [gpu.uuid for gpu in find_gpus(tmp_path, {})] == ["GPU-0f", "GPU-2f"]
    assert [gpu.uuid for gpu in find_gpus(tmp_path, {"CUDA_VISIBLE_DEVICES": "GPU-2"})] == ["GPU-2f"]
    assert findings(tmp_path)["gpus"].detail == "2 x NVIDIA H100"


def test_auto_picks_by_device_and_gives_the_reason(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: object())
    on_cpu, on_gpu = (choose_backend("auto", EvaluatorConfig(), gpus) for gpus in ([], [H100]))
    assert (on_cpu.name, on_cpu.reason, on_cpu.on_gpu) == ("onnxruntime", "no GPU was found", False)
    assert (on_gpu.name, on_gpu.device, on_gpu.on_gpu) == ("torch", "NVIDIA H100", True)
    assert not choose_backend("onnxruntime", EvaluatorConfig(), [MI300X]).on_gpu


@pytest.mark.parametrize(
    ("name", "gpus", "message"),
    [
        ("auto", [MI300X], r"MI300X.*MIGraphX cannot be loaded.*ROCM_PATH"),
        ("auto", [H100], r"PyTorch is needed for the NVIDIA H100.*pip install"),
        ("auto", [replace(MI300X, accessible=False)], "render and video"),
        ("torch", [MI300X], r"PyTorch is needed for the AMD MI300X.*ROCm build.*whl/rocm"),
        ("migraphx", [H100], "needs an AMD GPU"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_and_not_a_cpu_run(monkeypatch, name, gpus, message):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(KatafleetError, match=message):
        choose_backend(name, EvaluatorConfig(), gpus)


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Stands in for an AMD machine's libraries."""

    def install_libraries(*, hip, migraphx):
        (tmp_path / "version.py").write_text(f"__version__ = '2.13.0'\nhip: Optional[str] = {hip!r}\n")
        monkeypatch.setattr("importlib.util.find_spec", lambda name: SimpleNamespace(origin=tmp_path / "__init__.py"))
        if migraphx:
            monkeypatch.setattr(support, "check_device", lambda gpu: None)
            monkeypatch.setattr(library, "load_migraphx", lambda: SimpleNamespace(build="1"))

    return install_libraries


@pytest.mark.parametrize(
    ("name", "gpu", "hip", "migraphx", "expected"),
    [
        ("auto", MI300X, "7.2", True, ["migraphx", "torch"]),
        ("auto", MI300X, None, True, ["migraphx"]),
        ("auto", MI300X, "7.2", False, ["torch"]),
        ("migraphx", MI300X, "7.2", True, ["migraphx"]),
        ("torch", MI300X, "7.2", True, ["torch"]),
        ("auto", H100, "7.2", True, ["torch"]),
    ],
)
def test_only_auto_on_amd_leaves_two_back_ends_open(install, name, gpu, hip, migraphx, expected):
    install(hip=hip, migraphx=migraphx)
    choice = choose_backend(name, EvaluatorConfig(), [gpu])
    assert [(each.name, each.on_gpu) for each in (choice, choice.other) if each] == [(it, True) for it in expected]


def test_doctor_distinguishes_pytorchs_rocm_build_from_its_cuda_build(install, amd_node):
    install(hip=None, migraphx=False)
    assert "whl/rocm" in findings(amd_node)["torch"].remedy
    install(hip="7.2", migraphx=False)
    assert findings(amd_node)["torch"].status == "ok"


def test_a_wrong_back_end_is_bad_input():
    with pytest.raises(InputError, match="choose from auto, migraphx"):
        choose_backend("cuda", EvaluatorConfig())
    with pytest.raises(InputError, match="does not apply"):
        choose_backend("torch", EvaluatorConfig(migraphxTarget="ref"))


@pytest.mark.parametrize(
    ("version", "detail", "status"),
    [
        (90402, "gfx942 is targeted", "ok"),
        (90010, "gfx90a is expected to work", "ok"),
        (90500, "gfx950 is expected to work", "ok"),
        (120001, "gfx1201 is experimental", "warning"),
        (90006, "gfx906 is unsupported", "warning"),
    ],
)
def test_doctor_grades_the_architecture(tmp_path, version, detail, status):
    add_amd_gpu(tmp_path, 1, version=version)
    found = findings(tmp_path)
    assert (found["architecture"].detail, found["architecture"].status) == (detail, status)
    assert (found["kfd"].status, found["migraphx"].status) == ("ok", "failed")


def test_doctor_reports_what_keeps_an_amd_gpu_from_use(tmp_path, monkeypatch):
    assert list(findings(tmp_path)) == ["gpus"]
    device = tmp_path / "sys/bus/pci/devices/0000:02:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x1002\n")
    (device / "class").write_text("0x120000\n")
    assert "amdgpu" in findings(tmp_path)["kfd"].remedy
    add_amd_gpu(tmp_path, 1, render_node=False, kfd=False)
    assert "/dev/kfd is missing" in findings(tmp_path)["kfd"].detail
    (tmp_path / "dev/kfd").touch()
    assert "no GPU's /dev/dri" in findings(tmp_path)["kfd"].detail
    add_amd_gpu(tmp_path, 2)
    monkeypatch.setattr("os.access", lambda path, mode: False)
    assert findings(tmp_path)["kfd"].remedy == diagnosis.ACCESS_REMEDY


def test_doctor_weighs_the_host_against_the_gpus():
    statuses = [check_host([MI300X] * 8, cores, gib << 30).status for cores, gib in ((96, 1024), (16, 1024), (96, 64))]
    assert statuses == ["ok", "warning", "warning"]
