"""`Forest`, which holds the searches of a worker's games, and its client, which converts requests and results."""

import hashlib
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from katafleet.configs import Config
from katafleet.configs.schema.search import SearchConfig
from katafleet.nn import Net
from katafleet.worker.go import NO_MOVE, AreaModes
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search import records as r
from katafleet.worker.search.memory import new_forest_memory, request_memory
from katafleet.worker.search.requests import (
    WARM_UP_VISITS,
    EvalRequest,
    EvalResult,
    NetView,
    Request,
    Result,
    SearchRequest,
    SearchResult,
    Stakes,
    Values,
)

_REQUEST = struct.Struct("".join(r.RequestFields.dtype[name].char for name in r.RequestFields.field_names))
"""Writes all `RequestFields` in one call, which is much faster than assigning them one by one through NumPy."""
_SEARCH_BYTES, _ROOT_MOVE_BYTES = r.Search.dtype.itemsize, r.RootMove.dtype.itemsize


def forced_modes(config: Config, of_net: AreaModes) -> AreaModes:
    """Return the area modes to play with: the config's, or the net's where the config says `auto`."""
    search = config.search
    forced = search.always_compute_pass_alive_under_suicide_rules, search.exclude_territory_adjacent_to_atari
    return AreaModes(*(own if mode is None else mode for mode, own in zip(forced, of_net, strict=True)))


@dataclass(frozen=True, eq=False)
class NetTraits:
    """The properties of a net that the search needs."""

    scales: RecordArray[r.OutputScales]
    """[1]. How to decode the net's raw outputs."""
    cache_salt: int
    """A value that is mixed into cache keys, so that different nets do not share entries."""
    pass_alive_under_suicide_rules: bool
    exclude_territory_adjacent_to_atari: bool = False

    @property
    def area_modes(self) -> AreaModes:
        return AreaModes(self.pass_alive_under_suicide_rules, self.exclude_territory_adjacent_to_atari)

    @staticmethod
    def of(net: Net, config: Config) -> "NetTraits":
        scales = r.OutputScales.zeros(1)
        for name in r.OutputScales.field_names:
            scales[name] = net.version if name == "version" else getattr(net.scales, name)
        modes = forced_modes(
            config, AreaModes(net.pass_alive_under_suicide_rules, net.exclude_territory_adjacent_to_atari)
        )
        # Bots that use one net with different precisions or config revisions must not share cached evaluations.
        salt = int(net.sha256[:15], 16) ^ zlib.crc32((config.evaluator.nn_precision or "").encode(), config.revision)
        return NetTraits(scales, salt, *modes)


@dataclass(frozen=True)
class ForestShape:
    """What a client must know of its forest."""

    games: int
    threads: int
    frame: int
    max_visits: int
    bots: tuple[SearchConfig, ...]
    trees: int
    seed_salt: int


class ForestClient:
    """Writes each game's request to the memory that the search threads work in, and reads its result from there.

    Games are numbered from 0. Between `start` and `result`, a `Dispatcher` owns the game. A request names one of the
    forest's bots, and one of the game's one or two trees. Clients in other processes reach the memory through
    `shared_file`. Each game must stay with one client.
    """

    def __init__(self, shape: ForestShape, shared_file: int | None) -> None:
        self.shape = shape
        self.games, self.threads, self.frame, self.bots = shape.games, shape.threads, shape.frame, shape.bots
        self._max_visits, self._trees, self._seed_salt = shape.max_visits, shape.trees, shape.seed_salt
        self._memory = memory = request_memory(shape.games, shape.threads, shared_file)
        # These views are created once, since creating one takes as long as using it.
        self._search_bytes = memory.searches.view(np.uint8).data
        self._roots = [memory.positions[game : game + 1] for game in range(shape.games)]
        self._numbers, self._net_policies = memory.results["numbers"], memory.results["net_policy"]
        self._root_moves = memory.results["moves"].view(np.uint8)
        self._requests: dict[int, Request] = {}
        self._nets: dict[int, NetTraits] = {}
        self._last_searches: dict[int, tuple[NetTraits, Stakes, int]] = {}
        """The net, stakes and bot of each graph's last search. A graph is kept only if all three stay the same."""
        self._graph_in_use = [shape.threads + game * shape.trees for game in range(shape.games)]
        self._graph_sizes = np.zeros((shape.threads + shape.games * shape.trees, 2), np.int32)
        """[graphs, 2]. A graph's node and edge counts, saved while its game searches in its other tree."""

    def start(self, game: int, request: Request, net: NetTraits) -> None:
        """Check a game's next request and write it to the search memory. `Dispatcher.send` then runs it."""
        position, stakes = request.position, request.stakes
        if position.width > self.frame or position.height > self.frame:
            raise ValueError(f"a {position.width}x{position.height} board does not fit a frame of {self.frame}")
        bot = request.bot
        if not 0 <= bot < len(self.bots):
            raise ValueError(f"bot {bot} was asked of a forest with {len(self.bots)}")
        if isinstance(request, EvalRequest):
            start, visits, playouts, graph = r.NO_GRAPH, 0, 0, self._graph_in_use[game]
            hint_move, view_seed = NO_MOVE, None
            warming_up, plain_root, lcb_picks_move = False, True, False
        else:
            visits, playouts = request.visits, request.playouts or request.visits
            if not 1 <= visits <= self._max_visits:
                raise ValueError(f"a search of {visits} visits was asked of graphs for {self._max_visits}")
            graph = self._use_tree(game, request.tree)
            keeps = request.keep_tree and self._last_searches.get(graph) == (net, stakes, bot)
            self._last_searches[graph] = net, stakes, bot
            start = r.NEW_GRAPH if not keeps else r.SUBTREE if self._trees == 1 else r.DEEP_SUBTREE
            hint_move, view_seed = request.hint_move, request.view_seed
            warming_up = request.warm_up and not keeps and min(visits, playouts) > WARM_UP_VISITS
            plain_root, lcb_picks_move = request.plain_root, request.lcb_picks_move

        if self._nets.get(game) is not net:
            self._nets[game] = net
            self._memory.searches["scales"][game] = net.scales[0]
        self._requests[game] = request
        position.copy_to(self._roots[game])
        _REQUEST.pack_into(
            self._search_bytes,
            game * _SEARCH_BYTES,
            r.REQUESTED,
            start,
            visits,
            min(visits, playouts),
            bot,
            graph,
            hint_move,
            warming_up,
            plain_root,
            lcb_picks_move,
            net.pass_alive_under_suicide_rules,
            net.exclude_territory_adjacent_to_atari,
            view_seed is not None,
            (view_seed or 0) ^ self._seed_salt,
            request.seed ^ self._seed_salt,
            net.cache_salt,
            stakes.draw_equivalent_wins_for_white,
            stakes.no_result_utility_for_white,
            stakes.white_playout_advantage,
        )

    def _use_tree(self, game: int, tree: int) -> int:
        """Switch the game to one of its trees, and return that tree's index in `memory.graphs`."""
        if not 0 <= tree < self._trees:
            raise ValueError(f"tree {tree} was asked of games with {self._trees}")
        graph, last = self.threads + game * self._trees + tree, self._graph_in_use[game]
        if graph != last:
            search = self._memory.searches[game]
            self._graph_sizes[last] = search["node_count"], search["edges_used"]
            search["node_count"], search["edges_used"] = self._graph_sizes[graph]
            self._graph_in_use[game] = graph
        return graph

    def longer_side(self, game: int) -> int:
        """Return the longer side of the board in the game's current request."""
        position = self._requests[game].position
        return max(position.width, position.height)

    def needs_optimism(self, game: int) -> bool:
        """Whether the request just started needs the optimistic policy."""
        request = self._requests[game]
        return isinstance(request, SearchRequest) and self.bots[request.bot].uses_optimism

    def result(self, game: int) -> Result:
        """Return the result of the game's request, once `Dispatcher.receive` has returned the game."""
        request, numbers = self._requests.pop(game), self._numbers[game].tolist()
        net_values = Values(*numbers[r.NET_VALUES : r.NET_VALUES + r.VALUE_COUNT])
        net_policy = self._net_policies[game].copy()
        if isinstance(request, EvalRequest):
            ownership = None
            if numbers[r.HAS_OWNERSHIP]:
                in_frame = self._memory.searches["root_ownership"][game, : self.frame**2].reshape(self.frame, -1)
                ownership = in_frame[: request.position.height, : request.position.width].copy()
            variance_time, winloss_error, score_error = numbers[r.NET_ERRORS : r.HAS_OWNERSHIP]
            entropy = numbers[r.POLICY_ENTROPY]
            return EvalResult(net_values, net_policy, ownership, variance_time, winloss_error, score_error, entropy)

        # The moves are copied as bytes, since NumPy would copy records field by field.
        moves = self._root_moves[game, : int(numbers[r.MOVE_COUNT]) * _ROOT_MOVE_BYTES].tobytes()
        return SearchResult(
            move=int(numbers[r.CHOSEN_MOVE]),
            visits=int(numbers[r.VISITS]),
            values=Values(*numbers[r.SEARCH_VALUES : r.SEARCH_VALUES + r.VALUE_COUNT]),
            white_utility=numbers[r.UTILITY],
            net_values=net_values,
            net_policy=net_policy,
            moves=cast("RecordArray[r.RootMove]", np.frombuffer(moves, r.RootMove.dtype)),
            policy_surprise=numbers[r.POLICY_SURPRISE],
            policy_entropy=numbers[r.POLICY_ENTROPY],
            search_entropy=numbers[r.SEARCH_ENTROPY],
            view=None if request.view_seed is None else NetView(*numbers[r.VIEW :]),
        )


class Forest(ForestClient):
    """All the memory for the searches of a worker's games. It is also its own client."""

    def __init__(
        self,
        config: Config,
        *,
        games: int,
        frame: int,
        max_visits: int,
        cache_entries: int,
        threads: int = 1,
        bots: Sequence[SearchConfig] = (),
        trees: int = 1,
        shared_file: int | None = None,
    ) -> None:
        """`bots` defaults to the config's search settings alone."""
        if trees not in (1, 2):
            raise ValueError(f"a game has one tree or two, not {trees}")
        salt = int.from_bytes(hashlib.sha256((config.evaluator.nn_rand_seed or "").encode()).digest()[:8])
        shape = ForestShape(games, threads, frame, max_visits, tuple(bots) or (config.search,), trees, salt)
        super().__init__(shape, shared_file)
        self.memory = new_forest_memory(
            config,
            self.bots,
            self._memory,
            games=games,
            trees=trees,
            threads=threads,
            frame=frame,
            max_visits=max_visits,
            cache_entries=cache_entries,
        )

    @property
    def cache_hits(self) -> int:
        return int(self.memory.workspaces["cache_hits"].sum())

    @property
    def playouts(self) -> int:
        return int(self.memory.workspaces["playouts"].sum())
