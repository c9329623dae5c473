"""The `torch` back end: fused FP16 kernels in captured graphs on a GPU, or plain FP32 torch on a GPU or the CPU."""

from nn.backend import Backend, BackendSpec

__all__ = ["open_backend"]


def open_backend(spec: BackendSpec) -> Backend:
    if spec.on_gpu:
        from nn.torch_backend.gpu import GpuBackend

        return GpuBackend(spec)
    from nn.torch_backend.cpu import CpuBackend

    return CpuBackend(spec)
