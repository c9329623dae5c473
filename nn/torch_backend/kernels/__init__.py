"""The Triton kernels: one source for NVIDIA's Hopper and AMD's CDNA. `hopper` has three more for Hopper alone.

B is the number of boards, L the side of the frame, A = L * L, and C, K and N count channels. Activations are FP16
arrays [B, L, L, C] that hold their values divided by `HEADROOM` ("stored units"). The trunk is zero off the board.
Sums are FP32. An INT8 layer's inputs are instead multiples of their quantization scales, and its sums are INT32.
The number of boards and the frame are run-time arguments, so one compiled kernel serves every bucket.

A product in a loop may take a computed left operand only if that loop also reads the result of an earlier product.
Reading it makes Hopper finish all products in flight. Without that, Triton 3.6 overwrites the operand's registers while
they are in use, and a few rows go wrong now and then (https://github.com/triton-lang/triton/issues/9433).
"""

from katafleet.nn.torch_backend.kernels.attention import attend
from katafleet.nn.torch_backend.kernels.boards import dense, normalize, pool, read_out, unpack
from katafleet.nn.torch_backend.kernels.bridge import bridge
from katafleet.nn.torch_backend.kernels.common import GATE_GROUP, HEADROOM, input_factor
from katafleet.nn.torch_backend.kernels.conv import convolve
from katafleet.nn.torch_backend.kernels.feed_forward import feed_forward
from katafleet.nn.torch_backend.kernels.views import Strided
from katafleet.nn.torch_backend.kernels.whole_head import HEAD_SIZE, whole_head

__all__ = [
    "GATE_GROUP",
    "HEADROOM",
    "HEAD_SIZE",
    "Strided",
    "attend",
    "bridge",
    "convolve",
    "dense",
    "feed_forward",
    "input_factor",
    "normalize",
    "pool",
    "read_out",
    "unpack",
    "whole_head",
]

# In Triton 3.6 a kernel's cache key depends on which kernels were hashed before it, so hash them here in a fixed order.
# On the compiling threads the order would vary, and a later run would compile again.
for _name in __all__:
    hash(globals()[_name])
