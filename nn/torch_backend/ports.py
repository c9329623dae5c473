"""The buffers through which a batch enters and leaves the device."""

import math
from dataclasses import dataclass

import torch

from katafleet.nn.backend import policy_count
from katafleet.nn.batch import GLOBALS, VALUES
from katafleet.nn.torch_backend.launch import Buffer


@dataclass(frozen=True)
class Ports:
    """The buffers through which a batch enters and leaves a forward pass."""

    symmetry: Buffer
    global_features: Buffer
    planes: Buffer
    values: Buffer
    ownership: Buffer
    policy: Buffer

    @staticmethod
    def for_frame(frame: int, optimistic: bool = False) -> "Ports":
        area = frame * frame
        return Ports(
            Buffer("symmetry", (), torch.int32),
            Buffer("global features", (GLOBALS,), torch.float32),
            Buffer("planes", (area,), torch.int32),
            Buffer("values", (VALUES,), torch.float32),
            Buffer("ownership", (area,), torch.float32),
            Buffer("policy", (policy_count(optimistic) * (area + 1),), torch.float32),
        )

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return self.symmetry, self.global_features, self.planes

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return self.values, self.ownership, self.policy


class PackedBuffers:
    """Several buffers of 4-byte numbers in one allocation, so that one copy moves them all."""

    def __init__(self, buffers: tuple[Buffer, ...], boards: int, device: torch.device, *, pinned: bool = False) -> None:
        sizes = [boards * math.prod(buffer.shape) for buffer in buffers]
        # Kernels are compiled for pointers that are aligned to 16 bytes.
        aligned = [size + -size % 4 for size in sizes]
        self.memory = torch.zeros(sum(aligned), dtype=torch.int32, device=device, pin_memory=pinned)
        self.tensors = {
            buffer: part[:size].view(buffer.dtype).view(boards, *buffer.shape)
            for buffer, size, part in zip(buffers, sizes, torch.split(self.memory, aligned), strict=True)
        }
        self._last = self.tensors[buffers[-1]]

    def bytes_for(self, boards: int) -> int:
        """Return the length of the prefix of `memory` that covers the first `boards` of every buffer."""
        return self._last.data_ptr() - self.memory.data_ptr() + self._last[:boards].nbytes
