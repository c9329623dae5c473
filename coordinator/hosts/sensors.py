"""Reads a GPU's sensors: through NVML for NVIDIA, and through amdsmi and the driver's files for AMD.

Any call may be slow or hang on a sick device, so only a `GpuMonitor`'s thread makes them.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from katafleet.coordinator.cluster import GpuReading, Throttle
from katafleet.nn.machine.devices import Gpu

Sensor = Callable[[], GpuReading]

_AMD_RESIDENCIES: dict[str, Throttle] = {
    "socket_thm_residency_acc": "temperature",
    "hbm_thm_residency_acc": "temperature",
    "vr_thm_residency_acc": "temperature",
    "prochot_residency_acc": "temperature",
    "ppt_residency_acc": "power cap",
}
"""The MI300 series counts the firmware's ticks in `accumulation_counter`, and those at each limit in one of these."""
_MIN_RESIDENCY = 0.01
"""The share of ticks at a limit from which `amd-smi` calls the limit active."""


def open_sensor(gpu: Gpu, root: Path = Path("/")) -> Sensor:
    """Return a function that reads the GPU's sensors. `root` holds /sys."""
    return _AmdSensor(gpu.pci_address, root).read if gpu.vendor == "amd" else _open_nvml(gpu.uuid)


def _attempt(function: Callable[[], Any]) -> Any:
    """Return the function's result, or None if it raises.

    Besides their own errors, the libraries raise `AttributeError` or `KeyError` when they do not match the driver.
    """
    with suppress(Exception):
        return function()
    return None


class _AmdSensor:
    """Reads load and power from sysfs, and the rest through amdsmi if that is installed."""

    def __init__(self, address: str, root: Path) -> None:
        devices = root / "sys/bus/pci/devices"
        # A partition has its number in the place of the PCI function, and shares the sensors of the whole GPU.
        whole = address if (devices / address).exists() else f"{address[:-1]}0"
        self._folder = devices / whole
        opened: tuple[Any, Any] = _attempt(lambda: _open_amdsmi(whole)) or (None, None)
        self._smi, self._handle = opened
        self._earlier: Mapping[str, int] = {}

    def read(self) -> GpuReading:
        # Older cards report the average power, and the MI300 series only the instantaneous power, in microwatts.
        power = [*self._folder.glob("hwmon/*/power1_average"), *self._folder.glob("hwmon/*/power1_input")]
        reading = GpuReading(_first_number([self._folder / "gpu_busy_percent"], 100), _first_number(power, 1e6))
        if self._smi is None:
            return reading
        # Not `amdsmi_get_violation_status`, which sleeps for 100 ms and judges only that instant.
        metrics = _numbers(_attempt(lambda: self._smi.amdsmi_get_gpu_metrics_info(self._handle)))
        errors = _numbers(_attempt(lambda: self._smi.amdsmi_get_gpu_total_ecc_count(self._handle)))
        earlier, self._earlier = self._earlier, metrics
        return replace(
            reading,
            celsius=metrics.get("temperature_hotspot") or metrics.get("temperature_edge"),  # an MI300X has no edge
            throttles=_amd_throttles(earlier, metrics),
            corrected_errors=errors.get("correctable_count"),
            uncorrected_errors=errors.get("uncorrectable_count"),
        )


def _open_amdsmi(address: str) -> tuple[Any, Any]:
    """Return the library and the device's handle. Its order of devices is not HIP's, so an index would not do."""
    import amdsmi  # it comes with ROCm

    amdsmi.amdsmi_init()
    return amdsmi, amdsmi.amdsmi_get_processor_handle_from_bdf(address)


def _numbers(fields: Mapping[str, object] | None) -> dict[str, int]:
    """Return the fields that the device has. amdsmi gives "N/A" for the others."""
    return {name: value for name, value in (fields or {}).items() if isinstance(value, int)}


def _amd_throttles(earlier: Mapping[str, int], metrics: Mapping[str, int]) -> frozenset[Throttle]:
    """Return the limits that held the clocks down between two readings."""
    if "accumulation_counter" not in metrics:  # amdsmi reduces an older GPU's reasons to one flag
        return frozenset({"unknown cause"} if metrics.get("throttle_status") else ())
    gains = {name: metrics[name] - earlier[name] for name in metrics.keys() & earlier.keys()}
    if (ticks := gains.get("accumulation_counter", 0)) <= 0:  # the first reading, or the counters were reset
        return frozenset()
    return frozenset(why for name, why in _AMD_RESIDENCIES.items() if gains.get(name, 0) >= _MIN_RESIDENCY * ticks)


def _first_number(paths: list[Path], divisor: float) -> float | None:
    for path in paths:
        try:
            return int(path.read_text()) / divisor
        except (OSError, ValueError):
            continue
    return None


def _open_nvml(uuid: str) -> Sensor:
    import pynvml as nvml  # only for NVIDIA's GPUs, since it is slow to import

    try:
        nvml.nvmlInit()
        device = nvml.nvmlDeviceGetHandleByUUID(uuid)
    except nvml.NVMLError:
        return GpuReading
    reasons: dict[int, Throttle] = {
        nvml.nvmlClocksEventReasonSwThermalSlowdown | nvml.nvmlClocksEventReasonHwThermalSlowdown: "temperature",
        nvml.nvmlClocksEventReasonHwSlowdown | nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "hardware slowdown",
        nvml.nvmlClocksEventReasonSwPowerCap: "power cap",
        nvml.nvmlClocksEventReasonApplicationsClocksSetting: "clock setting",
    }

    def errors(kind: int) -> Any:
        return _attempt(lambda: nvml.nvmlDeviceGetTotalEccErrors(device, kind, nvml.NVML_VOLATILE_ECC))

    def read() -> GpuReading:
        bits = _attempt(lambda: nvml.nvmlDeviceGetCurrentClocksEventReasons(device)) or 0
        # Only recent drivers have the first call, and the second is deprecated.
        celsius = _attempt(lambda: nvml.nvmlDeviceGetTemperatureV(device, nvml.NVML_TEMPERATURE_GPU))
        return GpuReading(
            load=_attempt(lambda: nvml.nvmlDeviceGetUtilizationRates(device).gpu / 100),
            watts=_attempt(lambda: nvml.nvmlDeviceGetPowerUsage(device) / 1000),
            celsius=celsius or _attempt(lambda: nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU)),
            throttles=frozenset(why for mask, why in reasons.items() if bits & mask),
            corrected_errors=errors(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            uncorrected_errors=errors(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        )

    return read
