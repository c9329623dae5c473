"""The search's state machine. It consumes one evaluation by the net, and runs until it needs the next."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import SYMMETRIES
from katafleet.worker.go import (
    SIMPLE_KO,
    WHITE,
    PositionRecord,
    Scratch,
    evaluation_hash,
    fill_features,
    legal_moves,
    mix_hash,
    prefetch_position,
)
from katafleet.worker.jit import double, inner
from katafleet.worker.native import prefetch
from katafleet.worker.search.backup import add_net_visit, back_up, prefetch_path, update_net_utility
from katafleet.worker.search.evaluations import (
    cache_lookup,
    cache_store,
    mix_in_optimism,
    policy_temperature,
    read_outputs,
)
from katafleet.worker.search.graph import graph_of, set_priors
from katafleet.worker.search.gumbel import draw_gumbels, is_gumbel
from katafleet.worker.search.playout import play_out
from katafleet.worker.search.readout import read_out, read_view
from katafleet.worker.search.records import (
    CENTRING,
    DONE,
    EVALUATING,
    EXPANDING,
    NET_LEAD,
    NET_LOSS,
    NET_NO_RESULT,
    NET_POLICY,
    NET_SCORE,
    NET_SCORE_ERROR,
    NET_SCORE_SQ,
    NET_WIN,
    NET_WINLOSS_ERROR,
    NO_GRAPH,
    PLAYING_OUT,
    REQUESTED,
    ROOT,
    SAME_GRAPH,
    SAMPLING_ROOT,
    Cache,
    ForestMemory,
    Graph,
    NetBuffers,
    ResultRecord,
    Search,
    Workspace,
)
from katafleet.worker.search.rng import uniform
from katafleet.worker.search.root import add_root_sample, prepare_root
from katafleet.worker.search.starting import start_search, take_request
from katafleet.worker.search.utility import centre_score

_ADVANTAGE_STEPS = 256.0
"""In a cache key, the playout advantage is quantized to this many levels per doubling."""
_OPTIMISM_STEPS = 1024.0
"""In a cache key, optimism is quantized to this many levels."""
_OPTIMISM_SHIFT = 16
"""In a cache key's salt, the bits of the optimism lie above those of the advantage."""
_TEMPERATURE_STEPS, _TEMPERATURE_SHIFT = 2.0**20, 32
"""The policy temperature's bits lie above both. It is in the key because cached policies already include it."""


@inner
def _optimism(workspace: Workspace, search: Search) -> float:
    """Return the optimistic policy's share in the pending evaluation."""
    if search.stage == EVALUATING:
        return 0.0
    return workspace.policy_optimism if search.stage >= EXPANDING else workspace.root_policy_optimism


@inner
def _cache_key(workspace: Workspace, search: Search, position: PositionRecord, mover_advantage: float) -> np.uint64:
    steps = math.floor(mover_advantage * _ADVANTAGE_STEPS + 0.5)
    steps += math.ceil(_optimism(workspace, search) * _OPTIMISM_STEPS) << _OPTIMISM_SHIFT
    steps += math.ceil((policy_temperature(workspace, search) - 1) * _TEMPERATURE_STEPS) << _TEMPERATURE_SHIFT
    salt = search.cache_salt + np.uint64(np.int64(steps))
    return evaluation_hash(position, search.white_draw_wins) ^ mix_hash(salt)


@inner
def _take_evaluation(workspace: Workspace, search: Search, graph: Graph, root: PositionRecord) -> None:
    """Apply `workspace.evaluation` to the root or leaf that is waiting for it, and move to the next stage."""
    stage, evaluation = search.stage, workspace.evaluation
    if stage == EVALUATING:
        for i in range(NET_POLICY + workspace.policy_length):
            search.root_evaluation[i] = evaluation[i]
        search.stage = DONE
        return
    if not search.centred:
        centre_score(workspace, search, double(evaluation[NET_SCORE]))
    if stage == CENTRING or (stage == SAMPLING_ROOT and search.samples_taken < search.samples_wanted):
        search.stage = SAMPLING_ROOT
        return

    if stage == SAMPLING_ROOT:
        search.leaf = search.depth = ROOT
        for i in range(NET_POLICY):
            evaluation[i] = search.root_evaluation[i]
        prepare_root(workspace, search, graph, root)
        if is_gumbel(workspace, search):
            draw_gumbels(workspace, search)
    else:
        policy = graph.policies[graph.nodes[search.leaf].policy_row]
        for index in range(workspace.policy_length):
            policy[index] = evaluation[NET_POLICY + index]
    set_priors(workspace, graph, search.leaf)

    node = graph.nodes[search.leaf]
    node.net_win_loss = evaluation[NET_WIN] - evaluation[NET_LOSS]
    node.net_no_result = evaluation[NET_NO_RESULT]
    node.net_score, node.net_score_sq = evaluation[NET_SCORE], evaluation[NET_SCORE_SQ]
    node.net_lead = evaluation[NET_LEAD]
    update_net_utility(workspace, search, node)
    if workspace.use_uncertainty:
        errors = graph.errors[search.leaf]
        errors.win_loss, errors.score = evaluation[NET_WINLOSS_ERROR], evaluation[NET_SCORE_ERROR]

    is_new = not node.evaluated
    node.evaluated = True
    if is_new:
        add_net_visit(workspace, search, graph, search.leaf)
    if is_new or stage != SAMPLING_ROOT:
        back_up(workspace, search, graph)
    search.stage = PLAYING_OUT


@inner
def _write_inputs(
    workspace: Workspace,
    search: Search,
    position: PositionRecord,
    scratch: Scratch,
    mover_advantage: float,
    planes: NDArray[np.int32],
    global_features: NDArray[np.float32],
) -> int:
    """Write the net's inputs for `position`, and return the symmetry in which to evaluate it."""
    fill_features(position, scratch, workspace.frame, search.white_draw_wins, mover_advantage, planes, global_features)
    legal_moves(position, workspace.frame, search.leaf_legal)
    search.leaf_is_white = position.to_move == WHITE
    search.leaf_may_not_end = position.ko_rule == SIMPLE_KO or position.territory_scoring
    if search.stage == SAMPLING_ROOT and search.samples_wanted > 1:
        taken = search.samples_taken  # one more step of a shuffle, so that no symmetry is used twice
        drawn = taken + int(uniform(search) * (SYMMETRIES - taken))
        search.symmetries[taken], search.symmetries[drawn] = search.symmetries[drawn], search.symmetries[taken]
        return int(search.symmetries[taken])
    return int(uniform(search) * SYMMETRIES) if workspace.randomize_symmetry else 0


@inner
def _decode_outputs(workspace: Workspace, search: Search, cache: Cache, rows: NetBuffers, game: int) -> None:
    """Decode the game's row of the net's outputs into `workspace.evaluation`, and store it in the cache."""
    # A root evaluated only for its ownership keeps the policy it had, so that its subtree stays in the cache.
    only_ownership = search.stage == SAMPLING_ROOT and search.samples_wanted == 1
    if not (only_ownership and cache_lookup(workspace, cache, search.cache_key)):
        optimism = _optimism(workspace, search)
        if optimism > 0:
            mix_in_optimism(rows.policy[game], workspace.policy_length, optimism)
        read_outputs(workspace, search, rows.policy[game][: workspace.policy_length], rows.values[game])
        cache_store(workspace, cache, search.cache_key)
    if search.wants_ownership:
        add_root_sample(workspace, search, rows.ownership[game])


@inner
def _finish_part(
    workspace: Workspace, search: Search, graph: Graph, root: PositionRecord, result: ResultRecord
) -> bool:
    """Finish one part of a request (warm-up, search or view) and set up the next. Returns True after the last part."""
    if search.warming_up:
        search.stage, search.start, search.warming_up = REQUESTED, SAME_GRAPH, False
        return False
    if search.wants_view and search.start == NO_GRAPH:
        read_view(workspace, search, result)
        return True
    read_out(workspace, search, graph, result)
    if not search.wants_view:
        return True
    search.stage, search.start, search.random, search.white_advantage = REQUESTED, NO_GRAPH, search.view_random, 0.0
    take_request(workspace, search, root)
    return False


@inner
def advance(memory: ForestMemory, thread: int, game: int) -> bool:
    """Take a game's new request or the net's outputs for it, and search on through cache hits and finished positions.

    Returns True if the game needs an evaluation, whose inputs are then in `memory.rows`. Returns False if its result is
    in `memory.results`.
    """
    workspace, scratch, rows, cache = memory.workspaces[thread], memory.scratches[thread], memory.rows, memory.cache
    search, root, leaf = memory.searches[game], memory.positions[game], memory.positions[len(memory.searches) + thread]
    graph = graph_of(memory.graphs, search.graph, thread)
    if workspace.bot != search.bot:
        workspace.bot = search.bot
        for word in range(memory.settings.shape[1]):
            memory.workspace_words[thread, word] = memory.settings[search.bot, word]
    if search.stage == REQUESTED:
        take_request(workspace, search, root)
    else:
        prefetch(rows.policy[game], rows.policy[game].nbytes)
        if search.stage >= EXPANDING:
            prefetch_path(search, graph)
            policy = graph.policies[graph.nodes[search.leaf].policy_row]
            prefetch(policy, policy.nbytes)
        _decode_outputs(workspace, search, cache, rows, game)
        prefetch_position(root)

    while True:
        if search.stage == REQUESTED:
            spare_graph = graph_of(memory.graphs, thread, thread)
            start_search(workspace, search, graph, root, scratch, spare_graph, memory.sorting[thread])
        else:
            _take_evaluation(workspace, search, graph, root)
        while search.stage == PLAYING_OUT:
            search.stage = play_out(workspace, search, graph, root, leaf, scratch) if search.playouts_left > 0 else DONE
        if search.stage == DONE:
            if _finish_part(workspace, search, graph, root, memory.results[game]):
                return False
            continue

        position = leaf if search.stage >= EXPANDING else root
        mover_advantage = search.white_advantage if position.to_move == WHITE else -search.white_advantage
        search.cache_key = _cache_key(workspace, search, position, mover_advantage)
        may_use_cache = search.stage == EXPANDING or search.stage == CENTRING or search.stage == EVALUATING
        if not (may_use_cache and cache_lookup(workspace, cache, search.cache_key)):
            rows.symmetry[game] = _write_inputs(
                workspace, search, position, scratch, mover_advantage, rows.planes[game], rows.global_features[game]
            )
            search.wants_ownership = search.stage == SAMPLING_ROOT or search.stage == EVALUATING
            return True
        workspace.cache_hits += 1
