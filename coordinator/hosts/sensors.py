"""Reads a GPU's load and power from its driver."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from katafleet.nn.machine.devices import Gpu

Reading = tuple[float | None, float | None]
"""The load from 0 to 1, and the power in watts. Each is None if the driver does not report it."""


def open_sensor(gpu: Gpu | None, root: Path = Path("/")) -> Callable[[], Reading]:
    """Return a function that reads the GPU's sensors: through sysfs for AMD, and through NVML for NVIDIA."""
    if gpu is None:
        return _no_reading
    if gpu.vendor == "amd":
        return lambda: _read_amdgpu(root / "sys/bus/pci/devices" / gpu.pci_address)
    return _open_nvml(gpu.uuid)


def _no_reading() -> Reading:
    return None, None


def _read_amdgpu(device: Path) -> Reading:
    # Older cards report the average power, and the MI300 series only the instantaneous power. Both are in microwatts.
    power = [*device.glob("hwmon/*/power1_average"), *device.glob("hwmon/*/power1_input")]
    return _first_number([device / "gpu_busy_percent"], 100), _first_number(power, 1e6)


def _first_number(paths: list[Path], divisor: float) -> float | None:
    for path in paths:
        try:
            return int(path.read_text()) / divisor
        except (OSError, ValueError):
            continue
    return None


def _open_nvml(uuid: str) -> Callable[[], Reading]:
    import pynvml  # only for NVIDIA's GPUs, since it is slow to import

    try:
        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError:
        return _no_reading

    def read() -> Reading:
        load = power = None
        with suppress(pynvml.NVMLError):
            load = pynvml.nvmlDeviceGetUtilizationRates(device).gpu / 100
        with suppress(pynvml.NVMLError):
            power = pynvml.nvmlDeviceGetPowerUsage(device) / 1000
        return load, power

    return read
