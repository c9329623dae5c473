"""Runs many searches up to their next evaluation, and takes the net's answers back to them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nn.batch import SYMMETRIES
from worker.go import SIMPLE_KO, WHITE, evaluation_hash, fill_features, legal_moves, mix_hash
from worker.jit import Record, inner, long_kernel
from worker.search.backup import add_net_visit, back_up, rate_net_values
from worker.search.chance import uniform
from worker.search.evaluations import read_outputs, recall, remember
from worker.search.graph import graph_of, set_priors
from worker.search.playout import play_out
from worker.search.records import (
    CENTRING,
    DONE,
    EVALUATING,
    EXPANDING,
    NET_LEAD,
    NET_LOSS,
    NET_NO_RESULT,
    NET_POLICY,
    NET_SCORE,
    NET_SCORE_SQ,
    NET_WIN,
    NONE,
    PLAYING_OUT,
    ROOT,
    SAMPLING_ROOT,
    Cache,
    Graph,
)
from worker.search.root import add_root_sample, shape_root
from worker.search.utility import centre_score


@inner
def _take_evaluation(bench: Record, search: Record, graph: Graph, root: Record) -> None:
    """Give `bench.evaluation` to whatever waits for it, and move on to the next stage."""
    stage, evaluation = search.stage, bench.evaluation
    if stage == EVALUATING:
        for i in range(NET_POLICY + bench.policy_length):
            search.root_evaluation[i] = evaluation[i]
        search.stage = DONE
        return
    if not search.centred:
        centre_score(bench, search, evaluation[NET_SCORE] * 1.0)
    if stage == CENTRING or (stage == SAMPLING_ROOT and search.samples_taken < search.samples_wanted):
        search.stage = SAMPLING_ROOT
        return

    if stage == SAMPLING_ROOT:
        search.leaf = search.depth = ROOT
        for i in range(NET_POLICY):
            evaluation[i] = search.root_evaluation[i]
        shape_root(bench, search, graph, root)
    else:
        policy = graph.policies[graph.nodes[search.leaf].policy_row]
        for index in range(bench.policy_length):
            policy[index] = evaluation[NET_POLICY + index]
    set_priors(bench, graph, search.leaf)

    node = graph.nodes[search.leaf]
    node.net_win_loss = evaluation[NET_WIN] - evaluation[NET_LOSS]
    node.net_no_result = evaluation[NET_NO_RESULT]
    node.net_score, node.net_score_sq = evaluation[NET_SCORE], evaluation[NET_SCORE_SQ]
    node.net_lead = evaluation[NET_LEAD]
    rate_net_values(bench, search, node)

    is_new = not node.evaluated
    node.evaluated = True
    if is_new:
        add_net_visit(bench, node, graph.biases)
    if is_new or stage != SAMPLING_ROOT:
        back_up(bench, search, graph)
    search.stage = PLAYING_OUT


@inner
def _write_inputs(
    bench: Record,
    search: Record,
    position: Record,
    scratch: Record,
    mover_advantage: float,
    planes: NDArray[np.int32],
    global_features: NDArray[np.float32],
) -> int:
    """Describe `position` to the net, and return the symmetry in which it is to be seen."""
    fill_features(position, scratch, bench.frame, search.white_draw_wins, mover_advantage, planes, global_features)
    legal_moves(position, search.leaf_legal)
    search.leaf_is_white = position.to_move == WHITE
    search.leaf_may_not_end = position.ko_rule == SIMPLE_KO or position.territory_scoring
    if search.stage == SAMPLING_ROOT and search.samples_wanted > 1:
        taken = search.samples_taken  # one more step of a shuffle, so that no symmetry comes twice
        drawn = taken + int(uniform(search) * (SYMMETRIES - taken))
        search.symmetries[taken], search.symmetries[drawn] = search.symmetries[drawn], search.symmetries[taken]
        return int(search.symmetries[taken])
    return int(uniform(search) * SYMMETRIES) if bench.randomize_symmetry else 0


@long_kernel
def step_searches(
    games: NDArray[np.int64],
    first_row: int,
    benches: NDArray[Any],
    scratches: NDArray[Any],
    positions: NDArray[Any],
    searches: NDArray[Any],
    graphs: Graph,
    cache: Cache,
    scales: NDArray[Any],
    inputs: tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.int32]],
    outputs: tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]],
) -> int:
    """Take each game's search on until it is DONE or has put a row in `inputs`. Returns the next free row.

    Reading a game's answer and finding its next question are one pass, since both walk the same nodes. `positions` has
    each game's root, and last a spare for playouts.
    """
    bench, scratch, spare = benches[0], scratches[0], positions[len(positions) - 1]
    planes, global_features, symmetry = inputs
    logits, values, ownership = outputs
    row = first_row
    for game in games:
        search, root, graph = searches[game], positions[game], graph_of(graphs, game)
        answered = search.row != NONE
        if answered:
            # A root evaluated only for its ownership keeps the policy it had, so that its subtree stays in the cache.
            only_ownership = search.stage == SAMPLING_ROOT and search.samples_wanted == 1
            if not (only_ownership and recall(bench, cache, search.cache_key)):
                read_outputs(bench, search, scales[0], logits[search.row], values[search.row])
                remember(bench, cache, search.cache_key)
            if search.stage == SAMPLING_ROOT or search.stage == EVALUATING:
                add_root_sample(bench, search, ownership[search.row])
            search.row = NONE

        while search.row == NONE:
            if answered:
                _take_evaluation(bench, search, graph, root)
            while search.stage == PLAYING_OUT:
                search.stage = (
                    play_out(bench, search, graph, root, spare, scratch) if search.playouts_left > 0 else DONE
                )
            if search.stage == DONE:
                break

            position = spare if search.stage >= EXPANDING else root
            mover_advantage = search.white_advantage if position.to_move == WHITE else -search.white_advantage
            salt = search.cache_salt + np.uint64(np.int64(math.floor(mover_advantage * 256.0 + 0.5)))
            search.cache_key = evaluation_hash(position, search.white_draw_wins) ^ mix_hash(salt)
            may_recall = search.stage == EXPANDING or search.stage == CENTRING or search.stage == EVALUATING
            answered = may_recall and recall(bench, cache, search.cache_key)
            if answered:
                bench.cache_hits += 1
            else:
                symmetry[row] = _write_inputs(
                    bench, search, position, scratch, mover_advantage, planes[row], global_features[row]
                )
                search.row = row
                row += 1
    return row
