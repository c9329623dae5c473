"""The back end for AMD GPUs: MIGraphX's C API and HIP, through ctypes, which releases the GIL for every call."""

from katafleet.nn.migraphx_backend.backend import open_backend

__all__ = ["open_backend"]
