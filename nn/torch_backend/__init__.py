"""The `torch` back end: fused FP16 and INT8 kernels in captured graphs on a GPU, or plain FP32 torch anywhere."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from katafleet.nn.backend import Backend, BackendSpec

__all__ = ["open_backend"]


def open_backend(spec: BackendSpec) -> Backend:
    if not spec.on_gpu:
        from katafleet.nn.torch_backend.cpu import open_on_cpu

        return open_on_cpu(spec)
    # Triton hashes its whole compiler for its cache key, which can be done while torch is imported.
    with ThreadPoolExecutor(1) as pool:
        with contextlib.suppress(ImportError):  # the function is internal, and Triton calls it in any case
            from triton.runtime.cache import triton_key

            pool.submit(triton_key)
        from katafleet.nn.torch_backend.gpu import GpuBackend
    return GpuBackend(spec)
