"""The commands that read a config, and how a match's or a gate's keys and defaults differ from selfplay's."""

from collections.abc import Mapping
from typing import Literal

Kind = Literal["selfplay", "match", "gatekeeper"]

GAMES_KEY: Mapping[Kind, str] = {"gatekeeper": "numGamesPerGating", "match": "numGamesTotal"}
"""The key for the number of games, which a gate or match must set and which identifies the config's kind."""

_GATE_KEYS = (
    "maxMovesPerGame compensateKomiVisits numGamesPerGating allowResignation resignThreshold resignConsecTurns "
    "clearBotBeforeSearch"
)
_MATCH_KEYS = (
    "maxMovesPerGame compensateKomiVisits initGamesWithPolicy policyInitAreaProp startPosesPolicyInitAreaProp "
    "policyInitGammaShape policyInitAreaTemperature compensateAfterPolicyInitProb"
)
_BOT_ONLY_KEYS = (
    "searchFactorAfterOnePass searchFactorAfterTwoPass playoutDoublingAdvantage playoutDoublingAdvantagePla"
)
"""The search keys that only games between bots implement."""

_BETWEEN_BOTS = {"compensateKomiVisits": 100, "switchNetsMidGame": False}

DEFAULTS: Mapping[Kind, Mapping[str, object]] = {
    "selfplay": {},
    "gatekeeper": {**_BETWEEN_BOTS, "numBots": 2},
    "match": {
        **_BETWEEN_BOTS,
        "compensateAfterPolicyInitProb": 1.0,
        "cpuctUtilityStdevScale": 0.85,
        "policyOptimism": 1.0,
        "rootPolicyOptimism": 0.2,
        "useNoisePruning": True,
        "useUncertainty": True,
        "useNonBuggyLcb": True,
    },
}
"""The defaults that differ from the schema's. A match's default `rootPolicyOptimism` is capped at `policyOptimism`."""


def reads(kind: Kind, section: str, key: str) -> bool:
    """True if that command uses the key."""
    if kind == "selfplay":
        return section != "match" and key not in _BOT_ONLY_KEYS.split()
    if section not in ("play", "output", "match"):
        return True
    if kind == "gatekeeper":
        return key in _GATE_KEYS.split()
    return section == "match" or key in _MATCH_KEYS.split()
