"""Words for lengths of time, devices and shares, as the status's notes and the terminal's tables show them."""


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def device_name(gpu: str) -> str:
    return gpu if gpu.startswith("cpu") else "every GPU" if gpu == "all" else f"GPU {gpu}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
