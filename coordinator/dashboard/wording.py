"""Words for lengths of time and for devices, which the notes of jobs and nodes share."""


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def device_name(gpu: str) -> str:
    return gpu if gpu.startswith("cpu") else "every GPU" if gpu == "all" else f"GPU {gpu}"
