"""Computes the statistics of a shard's games from the bytes that are published."""

import io
import re
from collections import Counter

import numpy as np

from katafleet.storage.lanes.game_sums import GameSums, Moments, Result
from katafleet.worker.channels import CHANNELS, TARGETS

_MOVE = re.compile(rb";[BW]\[")
_HEAD = re.compile(rb"\]KM\[([^\]]*)\]RU\[[^\]]*\](?:RE\[(.))?")
_RESULTS: dict[bytes | None, Result] = {
    b"B": "black",
    b"W": "white",
    b"0": "draw",
    b"V": "no_result",
    None: "move_limit",
}
_POLICY_ENTROPY = 1
"""The index of the policy entropy among the `search_statistics` channels."""


def game_sums(sgfs: bytes, npz: bytes | None) -> GameSums:
    """Sum the results, lengths, komi and policy entropy of a shard's games.

    The files must be valid, and come from katafleet's own selfplay.
    """
    heads = [(head, line) for line in sgfs.splitlines() if (head := _HEAD.search(line))]
    return GameSums(
        results=dict(Counter(_RESULTS[head[2]] for head, _ in heads)),
        moves=Moments.sum(Moments.of(len(_MOVE.findall(line, head.end()))) for head, line in heads),
        komi=Moments.sum(Moments.of(float(head[1])) for head, _ in heads),
        policy_entropy=Moments() if npz is None else _policy_entropy(npz),
    )


def _policy_entropy(npz: bytes) -> Moments:
    with np.load(io.BytesIO(npz)) as arrays:
        targets = arrays[TARGETS]
    _, games, rows = np.unique(targets[:, CHANNELS["game_hash"].at], axis=0, return_inverse=True, return_counts=True)
    totals = np.bincount(games.ravel(), targets[:, CHANNELS["search_statistics"].at][:, _POLICY_ENTROPY])
    return Moments.sum(map(Moments.of, (totals / rows).tolist(), rows.astype(float).tolist()))
