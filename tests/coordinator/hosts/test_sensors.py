"""AMD's sensors, over a stand-in for amdsmi that has the fields and the "N/A"s of its source."""

import sys
from types import SimpleNamespace

import pytest

from katafleet.coordinator.cluster import GpuReading
from katafleet.coordinator.hosts.sensors import open_sensor
from katafleet.nn.machine.devices import Gpu

LIMITS = [f"{name}_residency_acc" for name in ("prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm")]
ABSENT = dict.fromkeys(
    ["temperature_edge", "temperature_hotspot", "throttle_status", "accumulation_counter", *LIMITS], "N/A"
)
MI300X = ABSENT | dict.fromkeys(LIMITS, 5_000) | {"temperature_hotspot": 71, "accumulation_counter": 10**6}


@pytest.fixture
def read(tmp_path):
    def open_at(address="0000:0c:00.0"):
        return open_sensor(Gpu("amd", "MI300X", "GPU-1", address), tmp_path)

    device = tmp_path / "sys/bus/pci/devices/0000:0c:00.0"
    (device / "hwmon/hwmon3").mkdir(parents=True)
    (device / "gpu_busy_percent").write_text("97\n")
    (device / "hwmon/hwmon3/power1_input").write_text("612000000\n")
    return open_at


@pytest.fixture
def device(monkeypatch):
    device = {"metrics": MI300X, "errors": {"correctable_count": 4, "uncorrectable_count": 0, "deferred_count": 0}}
    library = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handle_from_bdf={"0000:05:00.0": {}, "0000:0c:00.0": device}.__getitem__,
        amdsmi_get_gpu_metrics_info=lambda handle: handle["metrics"],
        amdsmi_get_gpu_total_ecc_count=lambda handle: handle["errors"],
    )
    monkeypatch.setitem(sys.modules, "amdsmi", library)
    return device


def test_load_and_power_are_read_without_amdsmi(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", None)
    assert read()() == GpuReading(0.97, 612.0)
    assert read("0000:0d:00.0")() == GpuReading()


@pytest.mark.parametrize("address", ["0000:0c:00.0", "0000:0c:00.3"])
def test_a_gpu_or_its_partition_is_found_by_its_address(read, device, address):
    assert read(address)() == GpuReading(0.97, 612.0, 71, frozenset(), 4, 0)


def test_a_throttle_is_a_limit_whose_accumulator_has_grown(read, device):
    sensor = read()
    steps = [
        ({}, set()),
        ({"accumulation_counter": 1_005_000, "ppt_residency_acc": 9_000}, {"power cap"}),
        ({"accumulation_counter": 1_010_000, "hbm_thm_residency_acc": 6_000}, {"temperature"}),
        ({"accumulation_counter": 1_015_000, "ppt_residency_acc": 9_002}, set()),
        ({}, set()),
        ({"accumulation_counter": 10}, set()),
    ]
    for changes, expected in steps:
        device["metrics"] = device["metrics"] | changes
        assert sensor().throttles == expected


def test_what_a_gpu_lacks_or_fails_to_give_is_unknown(read, device):
    del device["errors"]
    device["metrics"] = ABSENT
    assert read()() == GpuReading(0.97, 612.0)
    device["metrics"] = ABSENT | {"temperature_edge": 60, "throttle_status": True}
    assert read()() == GpuReading(0.97, 612.0, 60, frozenset({"unknown cause"}))
