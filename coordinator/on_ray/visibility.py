"""Sets the variables that say which GPUs a process may use."""

from collections.abc import MutableMapping


def name_gpus_for_ray(environ: MutableMapping[str, str]) -> None:
    """Set HIP's variable wherever ROCr's is set, without changing which GPUs are visible. Call it before `import ray`.

    Slurm names a job's AMD GPUs in ROCr's variable, and with `amdsmi` installed Ray's import fails on that alone.
    """
    if (listed := environ.get("ROCR_VISIBLE_DEVICES")) is not None:
        positions = ",".join(str(position) for position, entry in enumerate(listed.split(",")) if entry)
        environ.setdefault("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES", positions))


def show_only_gpu(gpu: str, is_position: bool, environ: MutableMapping[str, str]) -> None:
    """Set CUDA's and HIP's variables in `environ` so that only `gpu` is visible.

    `gpu` is Ray's id: an index among the node's visible GPUs if `is_position`, and otherwise an entry of the node's
    list of visible devices. Without `amdsmi`, Ray mistakes AMD GPUs for NVIDIA's and sets only CUDA's variable, which
    HIP's own overrides.
    """
    if listed := environ.get("HIP_VISIBLE_DEVICES"):
        entries = listed.split(",")
        gpu = entries[0] if len(entries) == 1 else entries[int(gpu)] if is_position else gpu
    environ["HIP_VISIBLE_DEVICES"] = environ["CUDA_VISIBLE_DEVICES"] = gpu
