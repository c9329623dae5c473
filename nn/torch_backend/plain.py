"""The forward pass in plain torch and FP32, straight from the description. Activations are [B, C, L, L]."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from katafleet.nn.backend import BackendSpec
from katafleet.nn.batch import PLANES, VALUES
from katafleet.nn.model import description as parts
from katafleet.nn.model.int8 import INT8_MAX, Source
from katafleet.nn.symmetry import symmetry_tables

_ACTIVATIONS: dict[parts.Activation, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": functional.relu,
    "mish": functional.mish,
    "silu": functional.silu,
}


def forbid_tf32() -> None:
    """Turn off TF32, which is a GPU's default for convolutions and is as imprecise as FP16."""
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]


def plain_nets(spec: BackendSpec, device: torch.device) -> dict[int, "PlainNet"]:
    """Return the net for each of the spec's frames."""
    return {frame: PlainNet(spec.net, frame, device, spec.optimistic, outer_frame=spec.frame) for frame in spec.frames}


class PlainNet:
    """A net in plain torch operations. It holds no state between calls, so several threads may call it at once."""

    def __init__(
        self,
        net: parts.Net,
        frame: int,
        device: torch.device,
        optimistic: bool = False,
        observe: Callable[[Source, Tensor], None] = lambda source, values: None,
        outer_frame: int | None = None,
    ) -> None:
        """`observe` is called with each activation that could be quantized, channels last and zero off the board.

        `outer_frame` is the frame of the inputs and outputs, if it is larger than the one to compute in.
        """
        self._net, self._observe = net, observe
        self._frame = frame
        self._policy_channels = net.policy.channels_for_play(optimistic)
        self._tensors = {id(array): torch.tensor(array, device=device) for array in parts.arrays_of(net)}
        tables = symmetry_tables(frame, outer_frame)
        self._turn, self._turn_back = (torch.tensor(table, device=device).long() for table in tables)
        self._rotations = {
            block: torch.tensor(np.exp(1j * block.angles(frame)), dtype=torch.complex64, device=device)
            for block in parts.every_block(net.blocks)
            if isinstance(block, parts.AttentionBlock) and block.rotary is not None
        }

    def __call__(self, symmetry: Tensor, global_features: Tensor, planes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values, ownership and policy for the arrays of `nn.batch.Inputs`."""
        net, symmetry = self._net, symmetry.long()
        shifts = torch.arange(PLANES, dtype=torch.int32, device=planes.device)[:, None]
        bits = planes.gather(1, self._turn[symmetry])[:, None] >> shifts & 1
        features = torch.unflatten(bits.float(), 2, (self._frame, self._frame))
        mask = features[:, :1]

        trunk = self._conv(features, net.conv_in) + (global_features @ self._tensor(net.global_in))[:, :, None, None]
        tip = self._tip(self._blocks(trunk, net.blocks, mask), net.tip, mask)
        point_logits, pass_logits = self._policy(tip, mask)
        values, ownership = self._value(tip, mask)
        turn_back = self._turn_back[symmetry]
        policies: list[Tensor] = []
        for channel in self._policy_channels:
            policies += point_logits[:, channel].gather(1, turn_back), pass_logits[:, channel, None]
        return values, ownership.gather(1, turn_back), torch.cat(policies, 1)

    def _blocks(self, x: Tensor, blocks: Sequence[parts.Block], mask: Tensor) -> Tensor:
        for block in blocks:
            x = x + self._branch(x, block, mask)
        return x

    def _branch(self, x: Tensor, block: parts.Block, mask: Tensor) -> Tensor:
        match block:
            case parts.ResidualBlock():
                x = self._norm(x, block.norm1, mask)
                middle = self._conv(x, block.conv1)
                if block.pooling:
                    middle = middle + self._pooling(x, block.pooling, mask)[0]
                return self._conv(self._norm(middle, block.norm2, mask), block.conv2)
            case parts.NestedBlock():
                inner = self._blocks(self._conv(self._norm(x, block.norm_in, mask), block.conv_in), block.blocks, mask)
                return self._conv(self._norm(inner, block.norm_out, mask), block.conv_out)
            case parts.AttentionBlock():
                points = self._attend(self._normed_points(x * mask, block.norm), block, mask)
            case parts.FeedForwardBlock():
                points = self._normed_points(x * mask, block.norm)
                points = functional.silu(points @ self._tensor(block.activated)) * (points @ self._tensor(block.gate))
                points = self._rounded(points, block)
        return (points @ self._tensor(block.out)).transpose(1, 2).reshape(x.shape) * mask

    def _normed_points(self, x: Tensor, norm: parts.RmsNorm) -> Tensor:
        """Apply the RMS norm, and return [B, A, C]."""
        points = x.flatten(2).transpose(1, 2)
        points = points * torch.rsqrt(points.square().mean(2, keepdim=True) + norm.epsilon)
        return self._rounded(points, norm) * self._tensor(norm.scale)

    def _rounded(self, values: Tensor, source: Source) -> Tensor:
        """Simulate INT8 quantization of `values`, which have channels last, if `source` has scales."""
        self._observe(source, values)
        if source.quant_scales is None:
            return values
        quant_scales = self._tensor(source.quant_scales)
        if isinstance(source, parts.RmsNorm):
            peak = (values / quant_scales).abs().amax(-1, keepdim=True)
            quant_scales = quant_scales * (peak / INT8_MAX).clamp_min(1e-20)
        return (values / quant_scales).round().clamp(-INT8_MAX - 1, INT8_MAX) * quant_scales

    def _attend(self, points: Tensor, block: parts.AttentionBlock, mask: Tensor) -> Tensor:
        def by_head(matrix: parts.Floats, size: int) -> Tensor:
            """[B, kv_heads, query heads per key head or 1, A, size]"""
            return torch.unflatten(points @ self._tensor(matrix), 2, (block.kv_heads, -1, size)).movedim(1, 3)

        def rotated(x: Tensor) -> Tensor:
            if block.rotary is None:
                return x
            pairs = torch.view_as_complex(torch.unflatten(x, 4, (-1, 2)))
            return torch.view_as_real(pairs * self._rotations[block][:, None]).flatten(4)

        query, key = rotated(by_head(block.query, block.key_size)), rotated(by_head(block.key, block.key_size))
        # Written out, because the library's fused attention may round its products to TF32.
        scores = (query * block.key_size**-0.5) @ key.transpose(3, 4)
        scores.masked_fill_(mask.flatten(1)[:, None, None, None] == 0, -torch.inf)
        mixed: Tensor = scores.softmax(4) @ by_head(block.value, block.value_size)
        return mixed.movedim(3, 1).flatten(2)

    def _tip(self, x: Tensor, tip: parts.NormAct | parts.RmsNormAct, mask: Tensor) -> Tensor:
        if isinstance(tip, parts.NormAct):
            return self._norm(x, tip, mask)
        squares = x.square().mean(1, keepdim=True)
        if tip.over_board:
            squares = _mean(squares * mask, mask)[:, :, None, None]
        return self._norm(x * torch.rsqrt(squares + tip.epsilon), tip.after, mask)

    def _policy(self, tip: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the points [B, channels, A] and of the pass [B, channels]."""
        head = self._net.policy
        bias, vector = self._pooling(tip, head.pooling, mask)
        logits = self._conv(self._norm(self._conv(tip, head.conv) + bias, head.norm, mask), head.conv_out)
        for layer in head.pass_layers:
            vector = self._dense(vector, layer)
        return logits.flatten(2), vector

    def _value(self, tip: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        head = self._net.value
        x = self._norm(self._conv(tip, head.conv), head.norm, mask)
        mean, size = _mean(x, mask), _size(mask)
        hidden = self._dense(torch.cat([mean, mean * size, mean * (size * size - 0.1)], 1), head.hidden)
        values = torch.cat([self._dense(hidden, head.outcome), self._dense(hidden, head.score)], 1)
        return functional.pad(values, (0, VALUES - values.shape[1])), self._conv(x, head.ownership).flatten(1)

    def _pooling(self, x: Tensor, pooling: parts.Pooling, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the bias [B, C, 1, 1], and the pooled vector from which it is made."""
        x = self._norm(self._conv(x, pooling.conv), pooling.norm, mask)
        mean = _mean(x, mask)
        pooled = torch.cat([mean, mean * _size(mask), (x + (mask - 1)).amax((2, 3))], 1)
        return (pooled @ self._tensor(pooling.to_bias))[:, :, None, None], pooled

    def _conv(self, x: Tensor, conv: parts.Conv) -> Tensor:
        return functional.conv2d(x, self._tensor(conv), padding=(conv.shape[2] // 2, conv.shape[3] // 2))

    def _norm(self, x: Tensor, norm: parts.NormAct, mask: Tensor) -> Tensor:
        scale, bias = self._tensor(norm.scale)[:, None, None], self._tensor(norm.bias)[:, None, None]
        x = _ACTIVATIONS[norm.activation](torch.addcmul(bias, x, scale)) * mask
        return self._rounded(x.movedim(1, 3), norm).movedim(3, 1)

    def _dense(self, x: Tensor, layer: parts.Dense) -> Tensor:
        return _ACTIVATIONS[layer.activation](x @ self._tensor(layer.matrix) + self._tensor(layer.bias))

    def _tensor(self, array: parts.Floats) -> Tensor:
        return self._tensors[id(array)]


def _mean(masked: Tensor, mask: Tensor) -> Tensor:
    """Return the mean [B, C] over the board."""
    return masked.sum((2, 3)) / mask.sum((2, 3))


def _size(mask: Tensor) -> Tensor:
    """Return the board's side [B, 1], centred and scaled as KataGo's poolings use it."""
    return (mask.sum((2, 3)).sqrt() - 14) / 10
