import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from katafleet.nn.machine.devices import amd_gpus
from katafleet.nn.machine.numa import cores_for
from tests.nn.helpers import add_amd_gpu
from tests.support import ROOT


def add_gpus(root, *core_lists):
    for node, cores in enumerate(core_lists, 1):
        add_amd_gpu(root, node)
        (device := root / f"sys/bus/pci/devices/0000:{node:02x}:00.0").mkdir(parents=True)
        (device / "local_cpulist").write_text(f"{cores}\n")
    return amd_gpus(root)


@pytest.mark.parametrize(
    ("allowed", "of_first", "of_last"),
    [
        (range(96), {*range(24), *range(48, 72)}, {*range(24, 48), *range(72, 96)}),
        (range(8, 40), set(range(8, 24)), set(range(24, 40))),
        (range(20, 48), None, set(range(24, 48))),
        (range(24, 48), None, set(range(24, 48))),
    ],
)
def test_a_gpu_gets_its_nodes_cores_unless_the_container_has_too_few_there(tmp_path, allowed, of_first, of_last):
    gpus = add_gpus(tmp_path, *["0-23,48-71"] * 4, *["24-47,72-95"] * 4)
    assert [cores_for(gpu, set(allowed), tmp_path) for gpu in (gpus[0], gpus[-1])] == [of_first, of_last]


def test_a_lone_gpu_and_its_partitions_take_a_node_only_if_that_is_ample(tmp_path):
    (gpu,) = add_gpus(tmp_path, "0-31")
    partition = replace(gpu, pci_address="0000:01:00.3")
    assert cores_for(partition, set(range(64)), tmp_path) == set(range(32))
    assert cores_for(gpu, set(range(28, 36)), tmp_path) is None


@pytest.mark.parametrize("listed", ["", "x", "100000"])
def test_an_unknown_node_pins_nothing(tmp_path, listed):
    assert cores_for(add_gpus(tmp_path, listed)[0], {0, 1}, tmp_path) is None


_PINNED = """
import json, os, sys, threading
from pathlib import Path
from katafleet.nn.machine.devices import amd_gpus
from katafleet.nn.machine.host import available_cores
from katafleet.nn.machine.numa import pin_near
earlier = threading.Thread(target=threading.Event().wait, daemon=True)
earlier.start()
before = available_cores()
pin_near(amd_gpus(Path(sys.argv[1]))[1], Path(sys.argv[1]))
print(json.dumps([[sorted(os.sched_getaffinity(id)) for id in (0, earlier.native_id)], available_cores() - before]))
"""


def test_every_thread_is_pinned_and_the_machines_size_is_not_forgotten(tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("there is only one core")
    far, near = cores[: len(cores) // 2], cores[len(cores) // 2 :]
    add_gpus(tmp_path, *(",".join(map(str, node)) for node in (far, near)))
    output = subprocess.check_output([sys.executable, "-c", _PINNED, tmp_path], cwd=ROOT)
    assert json.loads(output) == [[near, near], 0]
