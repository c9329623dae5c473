"""Allocates the arrays of `worker.search.records`, and computes how much memory they take."""

import math
import mmap
import os
from collections.abc import Sequence
from itertools import accumulate, cycle
from typing import Any, NamedTuple

import numpy as np

from katafleet.configs import Config
from katafleet.configs.schema.search import SearchConfig
from katafleet.nn.backend import host_buffers
from katafleet.worker.go import PASS, PositionRecord, move_at, new_scratch
from katafleet.worker.kernel_records import RecordArray, aligned_zeros
from katafleet.worker.search.records import (
    EDGES_PER_NODE,
    NET_POLICY,
    NONE,
    SORTING_COLUMNS,
    TABLE_SLOTS_PER_ENTRY,
    Bias,
    Cache,
    Edge,
    ExpectedErrors,
    ForestMemory,
    Graphs,
    NetBuffers,
    Node,
    ResultRecord,
    Search,
    Workspace,
)
from katafleet.worker.search.settings import settings_words
from katafleet.worker.search.tables import cdf_table, score_table

_Layout = list[tuple[tuple[int, ...], np.dtype[Any]]]


def node_capacity(max_visits: int) -> int:
    """Return the number of nodes that a graph needs for searches of up to this many visits."""
    # Through transpositions, a kept subtree can hold more nodes than its root has visits.
    return max_visits + max_visits // 8 + 32


def _graph_layout(games: int, threads: int, max_visits: int, frame: int, trees: int, errors: bool) -> _Layout:
    """Return the shape and dtype of each array in `Graphs`."""
    nodes = node_capacity(max_visits)
    slots = 1 << (nodes + nodes // 2).bit_length()
    graphs, pool = threads + games * trees, math.ceil(games / threads) * trees * nodes
    return [
        ((graphs, nodes), Node.dtype),
        ((graphs, EDGES_PER_NODE * nodes), Edge.dtype),
        ((graphs, slots), np.dtype(np.int32)),
        ((graphs, slots), Bias.dtype),
        ((graphs, nodes if errors else 0), ExpectedErrors.dtype),
        ((threads, pool, frame * frame + 1), np.dtype(np.float32)),
        ((threads, pool), np.dtype(np.int32)),
    ]


def bytes_per_game(max_visits: int, frame: int) -> int:
    """Return a game's peak memory, at the end of its largest search. Uncertainty weights add 8 bytes to a node."""
    layout = _graph_layout(1, 1, max_visits, frame, trees=1, errors=False)
    graph = sum(math.prod(shape[1:]) * dtype.itemsize for shape, dtype in layout)
    return graph + Search.dtype.itemsize + PositionRecord.dtype.itemsize + ResultRecord.dtype.itemsize


def bytes_per_cache_entry(frame: int) -> int:
    return 4 * (NET_POLICY + frame * frame + 1 + TABLE_SLOTS_PER_ENTRY) + 9  # the key and the lock


class RequestMemory(NamedTuple):
    """The parts of `ForestMemory` that hold the games' requests and results. Other processes can map them."""

    positions: RecordArray[PositionRecord]
    searches: RecordArray[Search]
    results: RecordArray[ResultRecord]


def request_memory(games: int, threads: int, shared_file: int | None) -> RequestMemory:
    """Allocate the arrays or, given a file descriptor, map them from that file, which starts empty."""
    layout = [(games + threads, PositionRecord.dtype), (games, Search.dtype), (games, ResultRecord.dtype)]
    arrays: list[Any]
    if shared_file is None:
        arrays = [np.zeros(length, dtype) for length, dtype in layout]
    else:
        pages = [math.ceil(length * dtype.itemsize / mmap.PAGESIZE) for length, dtype in layout]
        *starts, size = (mmap.PAGESIZE * page for page in accumulate(pages, initial=0))
        os.ftruncate(shared_file, size)
        mapped = mmap.mmap(shared_file, size)
        arrays = [np.frombuffer(mapped, dtype, length, at) for (length, dtype), at in zip(layout, starts, strict=True)]
    return RequestMemory(*arrays)


def new_forest_memory(
    config: Config,
    bots: Sequence[SearchConfig],
    requests: RequestMemory,
    *,
    games: int,
    trees: int,
    threads: int,
    frame: int,
    max_visits: int,
    cache_entries: int,
) -> ForestMemory:
    layout = _graph_layout(games, threads, max_visits, frame, trees, any(bot.use_uncertainty for bot in bots))
    workspaces = _new_workspaces(threads, frame)
    return ForestMemory(
        workspaces=workspaces,
        workspace_words=workspaces.view(np.uint64).reshape(threads, -1),
        settings=settings_words(bots, cycle(revision.evaluator.nn_randomize for revision in config.revisions)),
        scratches=new_scratch(threads=threads),
        sorting=np.zeros((threads, node_capacity(max_visits), SORTING_COLUMNS), np.int32),
        positions=requests.positions,
        graphs=Graphs(*(aligned_zeros(shape, dtype) for shape, dtype in layout)),
        searches=requests.searches,
        results=requests.results,
        rows=NetBuffers.of(*host_buffers(games, frame, optimistic=any(bot.uses_optimism for bot in bots))),
        cache=_new_cache(cache_entries, frame),
    )


def _new_cache(entries: int, frame: int) -> Cache:
    return Cache(
        table=np.zeros(TABLE_SLOTS_PER_ENTRY * entries, np.int32),
        keys=np.zeros(entries, np.uint64),
        evaluations=np.zeros((entries, NET_POLICY + frame * frame + 1), np.float32),
        in_use=np.zeros(entries, np.uint8),
        writes=np.zeros(1, np.int64),
    )


def _new_workspaces(threads: int, frame: int) -> RecordArray[Workspace]:
    workspaces = Workspace.zeros(threads)
    workspaces["bot"] = NONE
    moves = [move_at(x, y) for y in range(frame) for x in range(frame)] + [PASS]
    workspaces["frame"], workspaces["policy_length"] = frame, len(moves)
    workspaces["move_of_index"][:, : len(moves)] = moves
    workspaces["index_of_move"][:, moves] = np.arange(len(moves))
    workspaces["cdf_table"], workspaces["score_table"] = cdf_table(), score_table()
    return workspaces
