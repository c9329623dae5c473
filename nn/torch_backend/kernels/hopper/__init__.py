"""Kernels for Hopper alone, in Triton's lower-level language Gluon. The conventions are those of `kernels`.

Gluon leaves shared memory, copies and waiting to the kernel, and its products may run while the warps do other work.
Each of these kernels fills a multiprocessor's registers and shared memory with one program, so its sizes are fixed.
Triton's interpreter cannot run them.
"""

import triton

from katafleet.nn.torch_backend.kernels.hopper.bridge import streaming_bridge
from katafleet.nn.torch_backend.kernels.hopper.conv import overlapped_convolve
from katafleet.nn.torch_backend.kernels.hopper.feed_forward import wide_feed_forward
from katafleet.nn.torch_backend.kernels.hopper.rings import shared_layout

__all__ = ["overlapped_convolve", "shared_layout", "streaming_bridge", "wide_feed_forward"]

if not triton.knobs.runtime.interpret:
    for _name in __all__:  # in a fixed order, as in `kernels`
        hash(globals()[_name])
