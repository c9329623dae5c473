"""Leaves a worker's process just the one GPU that Ray gave it."""

from collections.abc import MutableMapping


def show_only_gpu(gpu: str, is_position: bool, environ: MutableMapping[str, str]) -> None:
    """`gpu` is Ray's id: a position among the node's visible GPUs, or else an entry of the list that made them so.

    Without `amdsmi`, Ray takes AMD GPUs for NVIDIA's and sets only CUDA's variable, which HIP's own overrides.
    """
    if listed := environ.get("HIP_VISIBLE_DEVICES"):
        entries = listed.split(",")
        gpu = entries[0] if len(entries) == 1 else entries[int(gpu)] if is_position else gpu
    environ["HIP_VISIBLE_DEVICES"] = environ["CUDA_VISIBLE_DEVICES"] = gpu
