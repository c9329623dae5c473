"""The searches of one engine thread's games, behind the requests and results of `worker.search.requests`."""

import hashlib
import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from configs import Config
from nn import Net
from nn.batch import SYMMETRIES, Inputs, Outputs
from worker.go import MOVES, POSITION, Position, new_scratch
from worker.search import readout
from worker.search import records as r
from worker.search.memory import new_cache, new_graphs, new_workbench, node_capacity
from worker.search.requests import (
    WARM_UP_VISITS,
    EvalRequest,
    EvalResult,
    Request,
    Result,
    RootMoves,
    SearchRequest,
    SearchResult,
    Values,
)
from worker.search.starting import NEW_GRAPH, NO_GRAPH, SAME_GRAPH, SUBTREE, WORK_COLUMNS, start_search
from worker.search.stepping import step_searches


@dataclass(frozen=True, eq=False)
class NetTraits:
    """What the search must know of the net that answers it."""

    scales: NDArray[Any]
    """[1] of OUTPUT_SCALES."""
    cache_salt: int
    pass_alive_under_suicide_rules: bool

    @staticmethod
    def of(net: Net, config: Config) -> "NetTraits":
        scales = np.array([(net.version, *(getattr(net.scales, name) for name in r.SCALE_NAMES))], r.OUTPUT_SCALES)
        forced = config.search.always_compute_pass_alive_under_suicide_rules
        return NetTraits(
            scales, int(net.sha256[:15], 16), net.pass_alive_under_suicide_rules if forced is None else forced
        )


@dataclass
class _Task:
    request: Request
    position: Position
    """The request's, in the net's way of judging pass-alive groups."""
    net: NetTraits
    warming_up: bool = False


class Forest:
    """Games are numbered from 0. One thread uses a forest, and all its memory is allocated here."""

    def __init__(self, config: Config, *, games: int, frame: int, most_visits: int, cache_entries: int) -> None:
        self._config = config.search
        self._frame = frame
        self._most_visits = most_visits
        self._benches = new_workbench(config, frame)
        self._scratches = new_scratch()
        self._positions = np.zeros(games + 1, POSITION)
        self._searches = np.zeros(games, r.SEARCH)
        self._searches["symmetries"] = np.arange(SYMMETRIES)
        self._graphs = new_graphs(games + 1, most_visits, frame)
        self._shared = (self._benches, self._scratches, self._positions, self._searches, self._graphs)
        self._cache = new_cache(cache_entries, frame)
        self._work = np.zeros((node_capacity(most_visits), WORK_COLUMNS), np.int32)
        self._root_moves = np.zeros(MOVES, r.ROOT_MOVE)
        self._moves = self._benches["move_of_index"][0, : frame * frame + 1].astype(np.intp)
        self._stages = self._searches["stage"]
        self._tasks: dict[int, _Task] = {}
        self._last_searches: dict[int, _Task] = {}
        text = config.evaluator.nn_rand_seed or ""
        self._seed_salt = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])

    @property
    def cache_hits(self) -> int:
        return int(self._benches["cache_hits"][0])

    @property
    def playouts(self) -> int:
        return int(self._benches["playouts"][0])

    def start(self, game: int, request: Request, net: NetTraits) -> None:
        position = request.position
        if max(position.width, position.height) > self._frame:
            raise ValueError(f"a {position.width}x{position.height} board does not fit a frame of {self._frame}")
        if position.pass_alive_under_suicide_rules != net.pass_alive_under_suicide_rules:
            position = position.copy()
            position.pass_alive_under_suicide_rules = net.pass_alive_under_suicide_rules
        task = self._tasks[game] = _Task(request, position, net)

        search, stakes = self._searches[game], request.stakes
        search["random"] = request.seed ^ self._seed_salt
        search["cache_salt"] = net.cache_salt
        search["white_draw_wins"] = stakes.draw_equivalent_wins_for_white
        search["no_result_utility"] = stakes.no_result_utility_for_white
        search["white_advantage"] = stakes.white_playout_advantage
        if isinstance(request, EvalRequest):
            start_search(game, NO_GRAPH, position.array, *self._shared, self._work)
            return

        if not 1 <= request.visits <= self._most_visits:
            raise ValueError(f"a search of {request.visits} visits was asked of graphs for {self._most_visits}")
        config = self._config
        last = self._last_searches.get(game)
        self._last_searches[game] = task
        keeps = request.keep_tree and last is not None and last.net is net and last.request.stakes == stakes
        task.warming_up = request.warm_up and not keeps and request.visits > WARM_UP_VISITS
        search["playouts_left"] = WARM_UP_VISITS if task.warming_up else request.visits
        search["board_side"] = math.sqrt(position.width * position.height)
        search["plain_root"] = request.plain_root
        search["samples_wanted"] = 1 if request.plain_root else config.root_num_symmetries_to_sample
        search["root_temperature"] = self._faded(
            position, config.root_policy_temperature_early, config.root_policy_temperature
        )
        start_search(game, SUBTREE if keeps else NEW_GRAPH, position.array, *self._shared, self._work)

    def step(
        self, games: NDArray[np.int64], net: NetTraits, inputs: Inputs, outputs: Outputs, first_row: int
    ) -> tuple[int, list[int]]:
        """Give these games the net's answers in `outputs`, and add their next questions to `inputs` from `first_row`.

        Returns the next free row, and the games that have no question because their `result` is ready.
        """
        buffers = (
            (inputs.planes, inputs.global_features, inputs.symmetry),
            (outputs.policy, outputs.values, outputs.ownership),
        )
        row, ready = first_row, []
        while len(games):
            row = step_searches(games, row, *self._shared, self._cache, net.scales, *buffers)
            warmed_up = []
            for game in games[self._stages[games] == r.DONE].tolist():
                task = self._tasks[game]
                if task.warming_up and isinstance(task.request, SearchRequest):
                    task.warming_up = False
                    self._searches[game]["playouts_left"] = task.request.visits
                    start_search(game, SAME_GRAPH, task.position.array, *self._shared, self._work)
                    warmed_up.append(game)
                else:
                    ready.append(game)
            games = np.array(warmed_up, np.int64)
        return row, ready

    def asking_from(self, first_row: int, games: list[int]) -> list[int]:
        """Those of these games whose questions are at or after this row, in the order of their rows."""
        rows = self._searches["row"].tolist()
        return sorted((game for game in games if rows[game] >= first_row), key=rows.__getitem__)

    def move_to_front(self, games: list[int], inputs: Inputs) -> None:
        """Make these games' questions, which the net has not seen, the first rows of the next batch."""
        rows = self._searches["row"]
        for array in vars(inputs).values():
            array[: len(games)] = array[rows[games]]
        rows[games] = np.arange(len(games))

    def result(self, game: int) -> Result:
        task, search = self._tasks[game], self._searches[game]
        evaluation = search["root_evaluation"]
        net = evaluation[: r.NET_POLICY].tolist()
        net_values = Values(
            net[r.NET_WIN],
            net[r.NET_LOSS],
            net[r.NET_NO_RESULT],
            net[r.NET_SCORE],
            _stdev(net[r.NET_SCORE], net[r.NET_SCORE_SQ]),
            net[r.NET_LEAD],
        )
        net_policy = np.full(MOVES, -1, np.float32)
        net_policy[self._moves] = evaluation[r.NET_POLICY : r.NET_POLICY + len(self._moves)]
        if isinstance(task.request, SearchRequest):
            return self._search_result(game, task.request, net_values, net_policy)

        ownership = None
        if search["samples_taken"]:
            in_frame = search["root_ownership"][: self._frame**2].reshape(self._frame, self._frame)
            ownership = in_frame[: task.position.height, : task.position.width].copy()
        errors = net[r.NET_VARIANCE_TIME], net[r.NET_WINLOSS_ERROR], net[r.NET_SCORE_ERROR]
        return EvalResult(net_values, net_policy, ownership, *errors)

    def _search_result(
        self, game: int, request: SearchRequest, net_values: Values, net_policy: NDArray[np.float32]
    ) -> SearchResult:
        config, search = self._config, self._searches[game]
        count, exploration = readout.list_root_moves(
            game, self._benches, self._searches, self._graphs, self._root_moves
        )
        edges = self._root_moves[:count].copy()
        priors = search["root_priors"][: len(self._moves)]
        if count:
            verdict = readout.RootVerdict(config, edges, exploration)
            candidates, candidate_priors = edges["move"], edges["prior"]
            merits = verdict.merits(by_lcb=True)
            merits_to_play = merits if request.lcb_picks_move else verdict.merits(by_lcb=False)
            target, lcb = readout.policy_target(merits), verdict.mover_lcb
        else:  # a search of one visit has only the policy to go by
            allowed = search["root_allowed"][self._moves] > 0
            candidates, candidate_priors = self._moves[allowed], priors[allowed]
            merits = merits_to_play = readout.without_stragglers(config, candidate_priors.astype(np.float64) + 1e-50)
            target, lcb = np.zeros(0, np.int16), np.zeros(0)

        temperature = self._faded(
            request.position, config.chosen_move_temperature_early, config.chosen_move_temperature
        )
        uniform = random.Random(request.seed).random()
        chosen = readout.draw_move(merits_to_play, temperature, config.chosen_move_temperature_only_below_prob, uniform)
        shares = merits / merits.sum()
        root = self._graphs.nodes[game, r.ROOT]
        return SearchResult(
            move=int(candidates[chosen]),
            visits=int(root["visits"]),
            values=_values_of(root),
            white_utility=float(root["utility"]),
            net_values=net_values,
            net_policy=net_policy,
            moves=RootMoves(
                move=edges["move"],
                edge_visits=edges["edge_visits"],
                child_visits=edges["child_visits"],
                policy_target=target,
                prior=edges["prior"],
                white_win_loss=edges["win_loss"],
                white_score=edges["score"],
                white_utility=edges["utility"],
                mover_lcb=lcb,
            ),
            policy_surprise=readout.surprise(shares, candidate_priors),
            policy_entropy=readout.entropy(priors),
            search_entropy=readout.entropy(shares),
        )

    def _faded(self, position: Position, early: float, late: float) -> float:
        turn = max(0, position.initial_turn_number + position.turn)
        return readout.faded(self._config, early, late, turn, position.width * position.height)


def _stdev(mean: float, mean_sq: float) -> float:
    return math.sqrt(max(0.0, mean_sq - mean * mean))


def _values_of(node: np.void) -> Values:
    # Rounding can leave a mean just outside its range.
    win_loss = min(max(float(node["win_loss"]), -1.0), 1.0)
    no_result = min(max(float(node["no_result"]), 0.0), 1.0 - abs(win_loss))
    win, loss = (max(0.0, 0.5 * (1.0 - no_result + sign * win_loss)) for sign in (1, -1))
    score = float(node["score"])
    return Values(win, loss, no_result, score, _stdev(score, float(node["score_sq"])), float(node["lead"]))
