"""NVIDIA's Python bindings, over a stand-in for the driver's library."""

import ctypes
import shutil
import subprocess

import pynvml
import pytest

from katafleet.coordinator.cluster import GpuReading
from katafleet.coordinator.hosts.sensors import open_sensor
from katafleet.nn.machine.devices import Gpu, nvidia_gpus
from tests.support import need

# The first of two devices is forbidden, and the second reports no power. It is hot, and at its power cap.
DRIVER = """
#include <string.h>
int nvmlInitWithFlags(int flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(int index, void *device) { return index ? 0 : 4; }
int nvmlDeviceGetHandleByUUID(char *uuid, void *device) { return strcmp(uuid, "GPU-1") ? 6 : 0; }
int nvmlDeviceGetName(void *device, char *name, int size) { strcpy(name, "NVIDIA H100"); return 0; }
int nvmlDeviceGetUUID(void *device, char *uuid, int size) { strcpy(uuid, "GPU-1"); return 0; }
int nvmlDeviceGetPciInfo_v3(void *device, char *info) { strcpy(info, "0000:0C:00.0"); return 0; }
int nvmlDeviceGetUtilizationRates(void *device, int *percents) { percents[0] = 97; return 0; }
int nvmlDeviceGetPowerUsage(void *device, int *milliwatts) { return 3; }
int nvmlDeviceGetTemperature(void *device, int sensor, int *celsius) { *celsius = 88; return 0; }
int nvmlDeviceGetCurrentClocksEventReasons(void *device, long *bits) { *bits = 0x25; return 0; }
int nvmlDeviceGetTotalEccErrors(void *device, int uncorrected, int lifelong, long *count) {
    *count = lifelong ? 99 : uncorrected ? 1 : 7;
    return 0;
}
"""
H100 = Gpu("nvidia", "NVIDIA H100", "GPU-1", "0000:0c:00.0")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(pynvml, "CDLL", lambda name: ctypes.CDLL(str(tmp_path / name)))
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidiactl").touch()
    return tmp_path


def test_the_driver_lists_the_gpus_and_gives_the_readings_that_it_has(root):
    need(shutil.which("cc"), "there is no C compiler")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", root / "libnvidia-ml.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    assert nvidia_gpus(root) == [H100]
    assert open_sensor(H100)() == GpuReading(0.97, None, 88, frozenset({"temperature", "power cap"}), 7, 1)


def test_without_the_library_there_are_no_gpus_and_no_readings(root):
    assert (nvidia_gpus(root), open_sensor(H100)()) == ([], GpuReading())
