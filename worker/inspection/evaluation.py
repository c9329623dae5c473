"""Evaluates and searches given positions with the same board, search and evaluator that selfplay uses."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from katafleet.configs import Config
from katafleet.nn import BackendChoice, Net, open_evaluator
from katafleet.worker.dispatch.dispatcher import run_requests
from katafleet.worker.engine.loaded_net import sample_inputs
from katafleet.worker.engine.plan import CPU_BATCH, cache_entries, check_graphs_fit
from katafleet.worker.engine.policy_games import policy_positions
from katafleet.worker.go import PASS, SIDE, WHITE, AreaModes, Position, to_gtp
from katafleet.worker.inspection.describe import describe
from katafleet.worker.inspection.queries import Query, to_position
from katafleet.worker.search.forest import Forest, NetTraits, forced_modes
from katafleet.worker.search.records import FIRST_VERSION_WITH_ERRORS
from katafleet.worker.search.requests import (
    EvalRequest,
    EvalResult,
    Request,
    SearchRequest,
    SearchResult,
    Stakes,
    Values,
)

Json = dict[str, Any]

GPU_BATCH = 64


def describe_positions(queries: Sequence[Query], config: Config) -> Iterator[Json]:
    """Yield each position's description, which needs no net."""
    modes = forced_modes(config, AreaModes())
    for query in queries:
        yield {"id": query.id, **describe(to_position(query, *modes), query)}


def evaluate_positions(
    queries: Sequence[Query], config: Config, net: Net, choice: BackendChoice, visits: int | None
) -> Iterator[Json]:
    """Yield each position's description and evaluation in symmetry 0, and with `visits` also a search's result."""
    if not queries:
        return
    games = min(len(queries), choice.config.nn_max_batch_size or (GPU_BATCH if choice.on_gpu else CPU_BATCH))
    traits = NetTraits.of(net, config)
    plain = dataclasses.replace(config, evaluator=config.evaluator.model_copy(update={"nn_randomize": False}))
    evaluating = Forest(plain, games=games, frame=SIDE, max_visits=1, cache_entries=0)
    searching = None
    if visits:
        check_graphs_fit(games, visits, SIDE, remedy="lower --visits or nnMaxBatchSize")
        searching = Forest(
            config, games=games, frame=SIDE, max_visits=visits, cache_entries=cache_entries(config, SIDE)
        )

    samples = sample_inputs(SIDE, full_frame=False)
    evaluator = open_evaluator(
        net,
        choice,
        config.evaluator,
        frame=SIDE,
        full_frame=False,
        max_batch=games,
        slots=1,
        make_samples=lambda: samples,
        optimistic=bool(visits) and config.search.uses_optimism,
        play_games=lambda plain: policy_positions(plain, config),
    )
    try:
        for first in range(0, len(queries), games):
            part = queries[first : first + games]
            positions = [to_position(query, *traits.area_modes) for query in part]
            asked = [
                (position, _stakes(query, position, config)) for query, position in zip(part, positions, strict=True)
            ]
            lines = [
                {"id": query.id, **describe(position, query)} for query, position in zip(part, positions, strict=True)
            ]
            rounds: list[tuple[Forest, list[Request]]] = [(evaluating, [EvalRequest(*each, 0) for each in asked])]
            if searching and visits:
                rounds.append((searching, [SearchRequest(*each, first + i, visits) for i, each in enumerate(asked)]))
            for forest, requests in rounds:
                results = run_requests(forest, evaluator, traits, requests)
                for line, position, result in zip(lines, positions, results, strict=True):
                    if isinstance(result, EvalResult):
                        line["net"] = _net_fields(result, position, net.version)
                    else:
                        line["search"] = _search_fields(result, position)
            yield from lines
    finally:
        evaluator.close()


def _stakes(query: Query, position: Position, config: Config) -> Stakes:
    def setting(name: str) -> float:
        return float(getattr(query if name in query.model_fields_set else config.search, name))

    return Stakes(
        setting("draw_equivalent_wins_for_white"),
        setting("no_result_utility_for_white"),
        query.playout_doubling_advantage * _sign(position),
    )


def _sign(position: Position) -> int:
    """The factor that converts a value between White's viewpoint and that of the player to move."""
    return 1 if position.to_move == WHITE else -1


def _mover_values(values: Values, sign: int) -> Json:
    win, loss = (values.white_win, values.white_loss)[::sign]
    scores = {"scoreMean": sign * values.white_score, "lead": sign * values.white_lead}
    return {"win": win, "loss": loss, "noResult": values.no_result, **scores}


def _net_fields(result: EvalResult, position: Position, version: int) -> Json:
    assert result.white_ownership is not None  # only cached results lack it, and this forest has no cache
    values, sign = result.values, _sign(position)
    on_board = result.policy[:PASS].reshape(SIDE, SIDE)[: position.height, : position.width]
    fields = {
        "policy": [*on_board.ravel().tolist(), float(result.policy[PASS])],
        **_mover_values(values, sign),
        "scoreMeanSq": values.white_score**2 + values.white_score_stdev**2,
        "ownership": (sign * result.white_ownership).ravel().tolist(),
    }
    if version >= FIRST_VERSION_WITH_ERRORS:
        fields["varTimeLeft"] = result.variance_time
        fields["shorttermWinlossError"] = result.shortterm_winloss_error
        fields["shorttermScoreError"] = result.shortterm_score_error
    return fields


def _search_fields(result: SearchResult, position: Position) -> Json:
    sign, moves = _sign(position), result.moves

    def describe_move(i: int) -> dict[str, float]:
        visits = int(moves["edge_visits"][i])
        values = {
            "winrate": (1 + sign * float(moves["white_win_loss"][i])) / 2,
            "scoreMean": sign * float(moves["white_score"][i]),
            "utility": sign * float(moves["white_utility"][i]),
            "lcb": float(moves["mover_lcb"][i]),
        }
        prior, target = float(moves["prior"][i]), int(moves["policy_target"][i])
        return {"visits": visits, "prior": prior, **(values if visits else {}), "target": target}

    return {
        "visits": result.visits,
        **_mover_values(result.values, sign),
        "scoreStdev": result.values.white_score_stdev,
        "utility": sign * result.white_utility,
        "policySurprise": result.policy_surprise,
        "policyEntropy": result.policy_entropy,
        "searchEntropy": result.search_entropy,
        "moves": {to_gtp(move, position.height): describe_move(i) for i, move in enumerate(moves["move"].tolist())},
    }
