"""Allocating the records of `worker.search.records`, and how much memory they take."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from configs import Config
from worker.go import PASS, POSITION, move_at
from worker.search.records import (
    BIAS,
    CONFIG_INTEGERS,
    CONFIG_NUMBERS,
    EDGE,
    EDGES_PER_NODE,
    NET_POLICY,
    NODE,
    SEARCH,
    WORKBENCH,
    Cache,
    Graph,
)
from worker.search.tables import cdf_table, score_table

CACHE_LINE = 64


def node_capacity(most_visits: int) -> int:
    # Through transpositions, a kept subtree can hold more nodes than its root has visits.
    return most_visits + most_visits // 8 + 32


def _graph_layout(games: int, most_visits: int, frame: int) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
    nodes = node_capacity(most_visits)
    places = 1 << (nodes + nodes // 2).bit_length()
    return [
        ((games, nodes), NODE),
        ((games, EDGES_PER_NODE * nodes), EDGE),
        ((games, places), np.dtype(np.int32)),
        ((games, places), BIAS),
        ((games * nodes, frame * frame + 1), np.dtype(np.float32)),
        ((games * nodes,), np.dtype(np.int32)),
    ]


def bytes_per_game(most_visits: int, frame: int) -> int:
    """At worst, when every game is at the end of its largest search."""
    graph = sum(math.prod(shape) * dtype.itemsize for shape, dtype in _graph_layout(1, most_visits, frame))
    return graph + SEARCH.itemsize + POSITION.itemsize


def bytes_per_cache_entry(frame: int) -> int:
    return 4 * (NET_POLICY + frame * frame + 1) + 16


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def new_graphs(count: int, most_visits: int, frame: int) -> Graph:
    return Graph(*(_aligned_zeros(shape, dtype) for shape, dtype in _graph_layout(count, most_visits, frame)))


def new_cache(entries: int, frame: int) -> Cache:
    evaluations = np.zeros((entries, NET_POLICY + frame * frame + 1), np.float32)
    return Cache(np.zeros(2 * entries, np.int32), np.zeros(entries, np.uint64), evaluations)


def new_workbench(config: Config, frame: int) -> NDArray[Any]:
    """[1] of WORKBENCH."""
    benches = np.zeros(1, WORKBENCH)
    for name in CONFIG_NUMBERS + CONFIG_INTEGERS:
        benches[name] = getattr(config.search, name)
    moves = [move_at(x, y) for y in range(frame) for x in range(frame)] + [PASS]
    benches["frame"], benches["policy_length"] = frame, len(moves)
    benches["move_of_index"][0, : len(moves)] = moves
    benches["index_of_move"][0, moves] = np.arange(len(moves))
    benches["randomize_symmetry"] = config.evaluator.nn_randomize
    benches["cdf_table"], benches["score_table"] = cdf_table(), score_table()
    return benches
