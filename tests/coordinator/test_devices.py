import pytest

from katafleet.coordinator.on_ray.visibility import name_gpus_for_ray, show_only_gpu
from katafleet.nn.machine.devices import Gpu, visible_amd_gpus

GPUS = [Gpu("amd", "MI300X", f"GPU-{index}", f"0000:0{index}:00.0") for index in range(4)]


@pytest.mark.parametrize(
    ("gpu", "is_position", "environ", "expected"),
    [
        ("1", True, {"CUDA_VISIBLE_DEVICES": "1"}, 1),
        ("1", True, {"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "2,3"}, 3),
        ("0", True, {"CUDA_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "2"}, 2),
        ("3", False, {"CUDA_VISIBLE_DEVICES": "3", "HIP_VISIBLE_DEVICES": "2,3"}, 3),
        ("3", False, {"HIP_VISIBLE_DEVICES": "3"}, 3),
        ("1", True, {"CUDA_VISIBLE_DEVICES": "1", "ROCR_VISIBLE_DEVICES": "1,2"}, 2),
    ],
)
def test_a_worker_sees_only_its_own_gpu_however_the_node_was_started(gpu, is_position, environ, expected):
    show_only_gpu(gpu, is_position, environ)
    assert visible_amd_gpus(GPUS, environ) == [GPUS[expected]]


@pytest.mark.parametrize("rocr", ["", "2", "1,3", "GPU-3,GPU-0"])
@pytest.mark.parametrize("others", [{}, {"CUDA_VISIBLE_DEVICES": "1"}, {"HIP_VISIBLE_DEVICES": "0"}])
def test_naming_slurms_gpus_for_ray_leaves_the_same_ones_visible(rocr, others):
    environ = {"ROCR_VISIBLE_DEVICES": rocr} | others
    before = visible_amd_gpus(GPUS, environ)
    name_gpus_for_ray(environ)
    assert "HIP_VISIBLE_DEVICES" in environ
    assert visible_amd_gpus(GPUS, environ) == before
