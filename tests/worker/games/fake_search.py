"""A stand-in for the engine. It computes each result at once, from the request's seed and a count of the board."""

import math

import numpy as np

from katafleet.configs import parse_config
from katafleet.storage.records.origins import Origin, Stint
from katafleet.worker.data.encoding import encode_game
from katafleet.worker.data.shards import pack_shards
from katafleet.worker.games import GameMaker
from katafleet.worker.games.forks import ForkPool, WaitingFork
from katafleet.worker.go import MOVES, PASS, WHITE, AreaModes
from katafleet.worker.search.records import RootMove
from katafleet.worker.search.requests import EvalRequest, EvalResult, NetView, SearchResult, Values

EVERYTHING = """
dataBoardLen = 7
bSizes = 4,5
allowRectangleProb = 0.3
koRules = SIMPLE,POSITIONAL,SITUATIONAL
scoringRules = AREA,TERRITORY
taxRules = NONE,SEKI,ALL
multiStoneSuicideLegals = false,true
hasButtons = false,true
komiAuto = true
komiStdev = 2
fancyKomiVarying = true
drawRandRadius = 0.5
noResultStdev = 0.2
handicapProb = 0.2
numExtraBlackFixed = 2
handicapCompensateKomiProb = 0.5
initGamesWithPolicy = true
policyInitAreaProp = 0.1
compensateAfterPolicyInitProb = 0.2
earlyForkGameProb = 0.1
forkGameProb = 0.1
sekiForkHackProb = 0.1
sidePositionProb = 0.1
estimateLeadProb = 0.1
maxMovesPerGame = 60
maxVisits = 40
cheapSearchProb = 0.5
cheapSearchVisits = 16
reduceVisits = true
reducedVisitsMin = 16
normalAsymmetricPlayoutProb = 0.2
handicapAsymmetricPlayoutProb = 0.5
policySurpriseDataWeight = 0.5
valueSurpriseDataWeight = 0.1
"""


def small_config(**overrides):
    """Small boards with every feature on. Overrides are by key, as in `small_config(maxVisits=80)`."""
    return parse_config(EVERYTHING, [f"{key}={value}" for key, value in overrides.items()])


def values_for(white_lead):
    white_win = 0.5 + 0.5 * math.tanh(white_lead / 6)
    return Values(white_win, 1 - white_win, 0.0, white_lead, 5.0, white_lead)


def fake_result(request):
    position, random = request.position, np.random.default_rng(request.seed)
    white_lead = position.count().white_score
    legal = position.legal_mask()
    weights = np.where(legal, 0.1 + random.random(MOVES), 0)
    ahead = white_lead > 0 if position.to_move == WHITE else white_lead < 0
    weights[PASS] = 1.0 if ahead and position.turn > 8 else 0.1
    policy = np.where(legal, weights / weights.sum(), -1).astype(np.float32)
    if isinstance(request, EvalRequest):
        ownership, entropy = np.zeros((position.height, position.width), "f4"), -policy[legal] @ np.log(policy[legal])
        return EvalResult(values_for(white_lead), policy, ownership, 0, 0, 0, float(entropy))

    visits = random.multinomial(max(request.visits - 1, 1), weights / weights.sum())
    moves = np.flatnonzero(visits)
    visits = visits[moves].astype(np.int32)
    shares = visits / visits.sum()
    white_scores = white_lead + random.normal(size=len(moves))
    white_win_losses = np.tanh(white_scores / 6)
    return SearchResult(
        move=int(random.choice(moves, p=shares)),
        visits=request.visits,
        values=values_for(white_lead),
        white_utility=0.0,
        net_values=values_for(white_lead + random.normal()),
        net_policy=policy,
        moves=root_moves(
            move=moves.astype(np.int16),
            edge_visits=visits,
            child_visits=visits,
            policy_target=(visits * math.ceil(10 / visits.max())).astype(np.int16),
            prior=policy[moves],
            white_win_loss=white_win_losses,
            white_score=white_scores,
            white_utility=white_win_losses,
            mover_lcb=white_win_losses,
        ),
        policy_surprise=max(0.0, float(shares @ np.log(shares / policy[moves]))),
        policy_entropy=float(-policy[legal] @ np.log(policy[legal])),
        search_entropy=float(-shares @ np.log(shares)),
        view=None if request.view_seed is None else view_of(request),
    )


def root_moves(**fields):
    moves = RootMove.zeros(len(fields["move"]))
    for name, values in fields.items():
        moves[name] = values
    return moves


def view_of(request):
    result = fake_result(EvalRequest(request.position, request.stakes, request.view_seed))
    return NetView(result.values.white_win - result.values.white_loss, result.values.white_score, result.policy_entropy)


def run(coroutine, respond=fake_result):
    """Run a game's coroutine to its end, with `respond` giving the result of each request."""
    result = None
    try:
        while True:
            result = respond(coroutine.send(result))
    except StopIteration as end:
        return end.value


def finish(game, net="net", respond=fake_result):
    game.use_net(stint_of(net), AreaModes())
    return run(game.play(), respond)


def play_games(config, count, seed=0, net="net", starts=None):
    """Play one game after another. As in an engine, they start from each other's forks."""
    maker, pool, games = GameMaker(config, starts), ForkPool.empty(config, seed), []
    for number in range(count):
        games.append(finish(maker.new((seed << 64) + number, pool.take()), net))
        leave_forks(games[-1], pool)
    return games


def leave_forks(game, pool):
    for fork in game.forks:
        pool.add(WaitingFork(fork, game.record.seed))


def shards_of(games, config):
    return pack_shards([encode_game(game, config) for game in games], config)


def stint_of(net, **fields):
    return Stint(origin=Origin(net=net, **fields))
