"""An emulator of the CDNA instructions that Triton emits for our kernels, on gfx942 and gfx950.

It executes the compiler's assembly with NumPy, many waves at a time. Registers and shared memory start as NaN. It
raises `Fault` for an access outside the launch's tensors, and for a race: two waves that touch one word, one of them
writing, with no barrier between. An unknown instruction raises `NotImplementedError`.

It leaves out time, caches, `s_waitcnt`, hazards, the last bit of rounding, and races of stores under four bytes.

W is the number of waves that run together. A vector register is an array [W, 64], and a scalar one [W, 1].
"""

from tests.nn.torch_backend.cdna.execution import Kernel, Trace, execute
from tests.nn.torch_backend.cdna.memory import Fault

__all__ = ["Fault", "Kernel", "Trace", "execute"]
