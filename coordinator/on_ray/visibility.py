"""Restricts a worker's process to the one GPU that Ray assigned to it."""

from collections.abc import MutableMapping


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
