"""Nets, positions and evaluators for the tests of nn."""

import functools
import math

import numpy as np

from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn import choose_backend, open_evaluator, random_net, read_net
from katafleet.nn.batch import GLOBALS, PLANES, Inputs, Outputs
from katafleet.nn.machine.devices import Gpu
from tests.support import DATA

TINY_NETS = {path.name.partition(".")[0]: path for path in sorted((DATA / "nets").iterdir())}
MIXED = "tiny-v17-mixed-q-passalive"
TINY = random_net("tiny")
MI300X = Gpu("amd", "AMD MI300X (gfx942, 304 CUs)", "GPU-1", "0000:0c:00.0", "gfx942")


@functools.cache
def tiny_net(name):
    return read_net(TINY_NETS[name])


def boards(count, frame, *, full_frame=False, seed=0):
    """Return random rows with about as many planes set as real ones, cycling through the symmetries."""
    random = np.random.default_rng(seed)
    planes = (random.random((count, frame, frame, PLANES)) < 0.12) @ (1 << np.arange(PLANES)) | 1
    for row in planes if not full_frame else ():
        row[random.integers(2, frame + 1) :] = 0
        row[:, random.integers(2, frame + 1) :] = 0
    global_features = random.uniform(-1, 1, (count, GLOBALS)).astype(np.float32)
    return Inputs(planes.reshape(count, -1).astype(np.int32), global_features, np.arange(count, dtype=np.int32) % 8)


def framed(rows, frame):
    """Return the same boards at the top left of a larger frame."""
    side = math.isqrt(rows.planes.shape[1])
    planes = np.pad(rows.planes.reshape(-1, side, side), [(0, 0), (0, frame - side), (0, frame - side)])
    return Inputs(planes.reshape(len(planes), -1), rows.global_features, rows.symmetry)


def evaluator(
    net=TINY,
    *,
    backend="onnxruntime",
    gpus=(),
    frame=7,
    full_frame=False,
    max_batch=8,
    slots=1,
    programs=None,
    optimistic=False,
    smaller_frames=(),
    **keys,
):
    config = EvaluatorConfig(**keys)
    return open_evaluator(
        net,
        choose_backend(backend, config, gpus),
        config,
        frame=frame,
        full_frame=full_frame,
        max_batch=max_batch,
        slots=slots,
        make_samples=lambda: boards(8, frame, full_frame=full_frame),
        programs=programs,
        optimistic=optimistic,
        smaller_frames=smaller_frames,
    )


def submit(slot, rows, frame=None):
    for name, array in vars(rows).items():
        getattr(slot.inputs, name)[: len(array)] = array
    slot.submit(len(rows.planes), frame)


def collect(slot, rows):
    """Wait for the slot, and return a copy of its outputs with zeros off the board."""
    slot.wait()
    policy, values, ownership = (array[: len(rows.planes)].copy() for array in vars(slot.outputs).values())
    policy.reshape(len(policy), -1, ownership.shape[1] + 1)[:, :, :-1] *= rows.planes[:, None] & 1
    ownership *= rows.planes & 1
    return Outputs(policy, values, ownership)


def run(slot, rows, frame=None):
    submit(slot, rows, frame)
    return collect(slot, rows)


def record_batches(opened, monkeypatch):
    """Return two lists that grow as the back end runs: each launch's bucket, and each wait's device seconds."""
    buckets, seconds = [], []
    for slot in (each._slot for each in opened.slots):
        monkeypatch.setattr(
            slot, "launch", lambda *shape, launch=slot.launch: buckets.append(shape[0]) or launch(*shape)
        )
        monkeypatch.setattr(slot, "wait", lambda wait=slot.wait: seconds.append(wait()))
    return buckets, seconds


def run_natively(slot, bucket, frame=None):
    for call in slot.native_calls(bucket, frame):
        call.run()


def assert_close(actual, expected, tolerance=1e-4):
    for name, array in vars(expected).items():
        np.testing.assert_allclose(getattr(actual, name), array, atol=tolerance, rtol=0, err_msg=name)


def add_amd_gpu(root, node, *, version=90402, render_node=True, kfd=True):
    """Add one GPU of an MI300X node to a fake /sys and /dev under `root`."""
    folder = root / f"sys/class/kfd/kfd/topology/nodes/{node}"
    folder.mkdir(parents=True)
    (folder / "gpu_id").write_text(f"{1000 + node if version else 0}\n")
    properties = {
        "simd_count": 1216,
        "simd_per_cu": 4,
        "gfx_target_version": version,
        "vendor_id": 4098,
        "device_id": 29857,
        "location_id": node << 8,
        "domain": 0,
        "drm_render_minor": 128 + node,
        "unique_id": 0xABC000 + node,
    }
    (folder / "properties").write_text("".join(f"{name} {value}\n" for name, value in properties.items()))
    (root / "dev/dri").mkdir(parents=True, exist_ok=True)
    if render_node:
        (root / f"dev/dri/renderD{128 + node}").touch()
    if kfd:
        (root / "dev/kfd").touch()
