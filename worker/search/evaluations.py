"""Converts a net's raw outputs into an evaluation, and reads and writes the evaluation cache."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import (
    LEAD,
    LOSS,
    NO_RESULT,
    SCORE_ERROR,
    SCORE_MEAN,
    SCORE_STDEV,
    VARIANCE_TIME,
    WIN,
    WINLOSS_ERROR,
)
from katafleet.worker.jit import double, inner
from katafleet.worker.native import fetch_and_increment, try_lock_flag, unlock_flag
from katafleet.worker.search.records import (
    EVALUATING,
    NET_LEAD,
    NET_LOSS,
    NET_NO_RESULT,
    NET_POLICY,
    NET_SCORE,
    NET_SCORE_ERROR,
    NET_SCORE_SQ,
    NET_VARIANCE_TIME,
    NET_WIN,
    NET_WINLOSS_ERROR,
    Cache,
    Search,
    Workspace,
)
from katafleet.worker.search.softmax import softmax


@inner
def _softplus(x: float) -> float:
    return x if x > 40 else math.log1p(math.exp(x))


@inner
def _expected_error(version: int, raw: float, multiplier: float, early_multiplier: float) -> float:
    """Decode a raw short-term error. The formula depends on the net's version."""
    if version >= 14:
        return _softplus(raw * 0.5) * math.sqrt(multiplier)
    if version >= 10:
        return math.sqrt(_softplus(raw) * multiplier)
    return _softplus(raw) * early_multiplier


@inner
def mix_in_optimism(logits: NDArray[np.float32], length: int, optimism: float) -> None:
    """Blend the optimistic policy's logits, the second half of `logits` [2P], into the main policy's in the first."""
    for index in range(length):
        logits[index] += (logits[length + index] - logits[index]) * np.float32(optimism)


@inner
def policy_temperature(workspace: Workspace, search: Search) -> float:
    """Return the policy temperature of the pending evaluation. It is 1 for an evaluation outside a search."""
    return 1.0 if search.stage == EVALUATING else workspace.nn_policy_temperature


@inner
def read_outputs(workspace: Workspace, search: Search, logits: NDArray[np.float32], raw: NDArray[np.float32]) -> None:
    """Fill `workspace.evaluation` from one row of the net's outputs: `logits` [P] and `raw` [VALUES]."""
    out, scales = workspace.evaluation, search.scales
    softmax(logits, search.leaf_legal, 1.0 / policy_temperature(workspace, search), out[NET_POLICY:])

    no_result_logit = raw[NO_RESULT] if search.leaf_may_not_end else -math.inf
    top = max(double(raw[WIN]), double(raw[LOSS]), no_result_logit)
    win, loss, no_result = math.exp(raw[WIN] - top), math.exp(raw[LOSS] - top), math.exp(no_result_logit - top)
    total = win + loss + no_result
    out[NET_WIN] = (win if search.leaf_is_white else loss) / total
    out[NET_LOSS] = (loss if search.leaf_is_white else win) / total
    out[NET_NO_RESULT] = no_result / total

    # The net's scores assume that there is a result. A game without one counts as a score of zero.
    scored = 1.0 - no_result / total
    sign = 1.0 if search.leaf_is_white else -1.0
    mean, stdev = raw[SCORE_MEAN] * scales.score_mean, _softplus(double(raw[SCORE_STDEV])) * scales.score_stdev
    out[NET_SCORE] = sign * mean * scored
    out[NET_SCORE_SQ] = (mean * mean + stdev * stdev) * scored
    out[NET_LEAD] = sign * raw[LEAD] * scales.lead * scored
    out[NET_VARIANCE_TIME] = _softplus(double(raw[VARIANCE_TIME])) * scales.variance_time
    out[NET_WINLOSS_ERROR] = _expected_error(scales.version, double(raw[WINLOSS_ERROR]), scales.winloss_error, 1.0)
    out[NET_SCORE_ERROR] = _expected_error(scales.version, double(raw[SCORE_ERROR]), scales.score_error, 10.0)


@inner
def cache_lookup(workspace: Workspace, cache: Cache, key: np.uint64) -> bool:
    """Copy this key's cached evaluation to `workspace.evaluation`, and return whether there was one."""
    if len(cache.keys) == 0:
        return False
    entry = cache.table[key % np.uint64(len(cache.table))]
    if cache.keys[entry] != key or not try_lock_flag(cache.in_use, entry):
        return False
    found: bool = cache.keys[entry] == key  # another thread may have been writing it
    if found:
        for i in range(cache.evaluations.shape[1]):
            workspace.evaluation[i] = cache.evaluations[entry, i]
    unlock_flag(cache.in_use, entry)
    return found


@inner
def cache_store(workspace: Workspace, cache: Cache, key: np.uint64) -> None:
    """Store `workspace.evaluation` in the cache over its oldest entry, unless another thread has that entry locked."""
    if len(cache.keys) == 0:
        return
    entry = fetch_and_increment(cache.writes) % len(cache.keys)
    if try_lock_flag(cache.in_use, entry):
        cache.keys[entry] = key
        for i in range(cache.evaluations.shape[1]):
            cache.evaluations[entry, i] = workspace.evaluation[i]
        unlock_flag(cache.in_use, entry)
        cache.table[key % np.uint64(len(cache.table))] = entry
