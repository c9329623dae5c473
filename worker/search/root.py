"""The root's special handling: averaged symmetries, temperature, noise, the hint, pruned moves and the ending bonus."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go import (
    EMPTY,
    MOVES,
    NO_MOVE,
    PASS,
    WHITE,
    PositionRecord,
    Scratch,
    connects_unsettled_chains,
    has_simple_ko,
    is_adjacent_to,
    is_legal,
    opponent,
    pass_alive_area,
    would_capture,
)
from katafleet.worker.jit import double, inner
from katafleet.worker.search.records import NET_POLICY, ROOT, Graph, Search, Workspace
from katafleet.worker.search.rng import gamma

SETTLED = 0.95
"""A point whose ownership is beyond this counts as settled."""
_HINT_SHARE = 0.02
"""The share of the root's prior that is moved to the hint. It is about what lucky noise would give a move."""


@inner
def find_allowed_moves(workspace: Workspace, search: Search, position: PositionRecord, scratch: Scratch) -> None:
    """Fill `search.root_pass_alive` and `search.root_allowed`.

    With `rootPruneUselessMoves`, moves in the pass-alive area are not allowed if the opponent has passed on each of its
    last four turns.
    """
    pass_alive_area(position, scratch, search.root_pass_alive)
    stalling = workspace.root_prune_useless_moves != 0 and position.turn >= 7
    for turns_back in range(1, 8, 2):
        stalling = stalling and position.moves[position.turn - turns_back] == PASS
    for move in range(MOVES):
        search.root_allowed[move] = False
    for index in range(workspace.policy_length):
        move = workspace.move_of_index[index]
        useless = stalling and move != PASS and search.root_pass_alive[move] != EMPTY
        search.root_allowed[move] = is_legal(position, move) and not useless


@inner
def add_root_sample(workspace: Workspace, search: Search, raw_ownership: NDArray[np.float32]) -> None:
    """Add `workspace.evaluation` and its ownership [frame * frame] to the root's running means."""
    search.samples_taken += 1
    share = 1.0 / search.samples_taken
    for i in range(NET_POLICY + workspace.policy_length):
        search.root_evaluation[i] = (1.0 - share) * search.root_evaluation[i] + share * workspace.evaluation[i]
    sign = 1.0 if search.leaf_is_white else -1.0
    for i in range(len(raw_ownership)):
        search.root_ownership[i] = (1.0 - share) * search.root_ownership[i] + share * sign * math.tanh(raw_ownership[i])


@inner
def decayed_temperature(search: Search, early: float, late: float) -> float:
    """Return the current value of a temperature that starts the game at `early` and decays to `late`."""
    return late + (early - late) * math.pow(0.5, search.halflives)


@inner
def _apply_temperature(priors: NDArray[np.float32], length: int, temperature: float) -> None:
    top = total = 0.0
    for index in range(length):
        top = max(top, priors[index])
    for index in range(length):
        if priors[index] > 0:
            priors[index] = math.pow(priors[index] / top, 1.0 / temperature)
            total += priors[index]
    for index in range(length):
        if priors[index] > 0:
            priors[index] /= total


@inner
def _noise_share(prominence: float, total_prominence: float, legal_count: int) -> float:
    """Return a move's share of the concentration: half spread evenly, and half by prominence if any move has some."""
    even = 1.0 / legal_count
    return 0.5 * (prominence / total_prominence + even) if total_prominence > 0 else even


@inner
def _add_noise(workspace: Workspace, search: Search) -> None:
    """Move the priors towards one draw from a Dirichlet distribution over the legal moves.

    A move's prominence is how far its log prior, with priors capped at 1%, lies above the mean of them all.
    """
    priors, slots = search.root_priors[: workspace.policy_length], workspace.weights  # a slot for each legal move
    count, log_total = 0, 0.0
    for prior in priors:
        if prior >= 0:
            slots[count] = math.log(min(0.01, double(prior)) + 1e-20)
            log_total += slots[count]
            count += 1
    mean_log, total_prominence, total_drawn = log_total / count, 0.0, 0.0
    for slot in range(count):
        total_prominence += max(0.0, slots[slot] - mean_log)
    for slot in range(count):
        share = _noise_share(max(0.0, slots[slot] - mean_log), total_prominence, count)
        slots[slot] = gamma(search, share * workspace.root_dirichlet_noise_total_concentration)
        total_drawn += slots[slot]
    slot = 0
    for index in range(len(priors)):
        # With a tiny concentration every draw can underflow, and then there is no noise to add.
        if priors[index] >= 0 and total_drawn > 0:
            priors[index] += workspace.root_dirichlet_noise_weight * (slots[slot] / total_drawn - priors[index])
            slot += 1


@inner
def _favour_hint(workspace: Workspace, search: Search) -> None:
    """Move a small share of the root's priors to the hint move."""
    for index in range(workspace.policy_length):
        if search.root_priors[index] >= 0:
            wanted = 1.0 if workspace.move_of_index[index] == search.hint_move else 0.0
            search.root_priors[index] += _HINT_SHARE * (wanted - search.root_priors[index])


@inner
def _ending_penalty(search: Search, position: PositionRecord, move: int, white_ownership: float) -> float:
    """Return from 0 to 1 how surely a move only prolongs a settled game, or is a premature pass.

    A pass is premature while the button is available, or before the second encore of territory scoring, where the
    neutral points should be filled first.
    """
    counts_stones = not position.territory_scoring or position.encore_phase >= 2
    if move == PASS:
        if counts_stones:
            return 0.5 if position.has_button else 0.0
        return 2.0 / 3.0
    if abs(white_ownership) < SETTLED or has_simple_ko(position):
        return 0.0
    if (white_ownership > 0) == (position.to_move == WHITE):
        useful = is_adjacent_to(position, move, opponent(position.to_move)) or connects_unsettled_chains(
            position, move, search.root_pass_alive
        )
    else:
        useful = counts_stones and would_capture(position, move)
    return 0.0 if useful else (abs(white_ownership) - SETTLED) / (1.0 - SETTLED)


@inner
def prepare_root(workspace: Workspace, search: Search, graph: Graph, position: PositionRecord) -> None:
    """Compute the root's priors, its row of `policies` and each move's ending bonus from `search.root_evaluation`."""
    for index in range(workspace.policy_length):
        search.root_priors[index] = search.root_evaluation[NET_POLICY + index]
    if not search.plain_root:
        temperature = decayed_temperature(
            search, workspace.root_policy_temperature_early, workspace.root_policy_temperature
        )
        _apply_temperature(search.root_priors, workspace.policy_length, temperature)
        if workspace.root_noise_enabled:
            _add_noise(workspace, search)
    if search.hint_move != NO_MOVE and is_legal(position, search.hint_move):
        _favour_hint(workspace, search)

    policy = graph.policies[graph.nodes[ROOT].policy_row]
    white_points = workspace.root_ending_bonus_points * (-1.0 if position.to_move == WHITE else 1.0)
    for index in range(workspace.policy_length):
        move = workspace.move_of_index[index]
        policy[index] = -1
        if search.root_allowed[move]:
            policy[index] = search.root_priors[index]
            penalty = _ending_penalty(search, position, move, double(search.root_ownership[index]))
            search.white_bonus[move] = white_points * penalty
