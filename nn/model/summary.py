"""Summarises a net's architecture and computational cost."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from katafleet.nn.model.description import (
    AttentionBlock,
    Block,
    FeedForwardBlock,
    NestedBlock,
    Net,
    NormAct,
    ResidualBlock,
    arrays_of,
    every_block,
)


def flops_per_eval(net: Net, frame: int, attention_block: int = 1) -> int:
    """Return one evaluation's FLOPs: twice the multiplications in convolutions, per-point products and attention.

    Attention is counted as if the frame were padded to a multiple of `attention_block` points.
    """
    area = frame * frame
    padded = area + -area % attention_block
    total = area * sum(array.size for array in arrays_of(net) if array.ndim == 4)
    for block in every_block(net.blocks):
        if isinstance(block, AttentionBlock | FeedForwardBlock):
            points = padded if isinstance(block, AttentionBlock) else area
            total += points * sum(array.size for array in arrays_of(block) if array.ndim == 2)
        if isinstance(block, AttentionBlock):
            total += padded**2 * block.heads * (block.key_size + block.value_size)
    return 2 * total


def summarise(net: Net) -> dict[str, Any]:
    """Return the fields that `katafleet model info` shows."""
    tip = net.tip if isinstance(net.tip, NormAct) else net.tip.after
    last_norm = "scale and bias"
    if not isinstance(net.tip, NormAct):
        last_norm = "RMS over the board" if net.tip.over_board else "RMS per point"
    return {
        "name": net.name,
        "version": net.version,
        "sha256": net.sha256,
        "blocks": len(net.blocks),
        "channels": net.channels,
        "block_kinds": dict(Counter(map(_kind, every_block(net.blocks)))),
        "activation": tip.activation,
        "last_norm": last_norm,
        "policy_channels": len(net.policy.conv_out),
        "parameters": sum(array.size for array in arrays_of(net)),
        "gflop_per_eval": round(flops_per_eval(net, 19) / 1e9, 3),
        "pass_alive_under_suicide_rules": net.pass_alive_under_suicide_rules,
        "exclude_territory_adjacent_to_atari": net.exclude_territory_adjacent_to_atari,
        "multipliers": asdict(net.scales),
    }


def summary_text(summary: dict[str, Any]) -> str:
    width = max(map(len, summary))
    return "\n".join(f"{key.replace('_', ' '):<{width}}  {_shown(value)}" for key, value in summary.items())


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key.replace('_', ' ')} {item:g}" for key, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _kind(block: Block) -> str:
    match block:
        case ResidualBlock():
            return "pooling" if block.pooling else "ordinary"
        case NestedBlock():
            return "nested_bottleneck"
        case AttentionBlock():
            return "attention"
        case FeedForwardBlock():
            return "feed_forward"
