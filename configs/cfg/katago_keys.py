"""Lists KataGo's keys that the schema does not have, and how each is handled."""

import re
from collections.abc import Mapping
from typing import NamedTuple

OTHER_NAMES: Mapping[str, str] = {"forkSidePositionProb": "sidePositionProb"}
"""Aliases of the schema's keys. An alias is ignored if the key itself is set too."""


class Unsupported(NamedTuple):
    """A feature that we lack. Its key may only have the value `off`, which is None if no value turns it off."""

    feature: str
    off: bool | float | None


def _each(feature: str, off: bool | float | None, keys: str) -> dict[str, Unsupported]:
    return dict.fromkeys(keys.split(), Unsupported(feature, off))


UNSUPPORTED: Mapping[str, Unsupported] = {
    **_each("several threads in one search of selfplay", 1, "numSearchThreads"),
    **_each("several bots outside `katafleet match`", 1, "numBots"),
    **_each("other input features than version 7", 7, "inputsVersion"),
    **_each("playing without a net", False, "debugSkipNeuralNet"),
    **_each("a fixed symmetry", None, "nnForcedSymmetry"),
    **_each("shorter searches after passes in selfplay", 1.0, "searchFactorAfterOnePass searchFactorAfterTwoPass"),
    **_each("skipping futile visits", 0.0, "futileVisitsThreshold"),
    **_each("leaks in graph search", 0.0, "graphSearchCatchUpLeakProb"),
    **_each("symmetry pruning", False, "rootSymmetryPruning"),
    **_each("wide root noise", 0.0, "wideRootNoise"),
    **_each("passing hacks", False, "conservativePass fillDameBeforePass enablePassingHacks enableMorePassingHacks"),
    **_each("a fixed playout advantage in selfplay", 0.0, "playoutDoublingAdvantage"),
    **_each("avoiding patterns", 0.0, "avoidRepeatedPatternUtility"),
    **_each("anti-mirror play", False, "antiMirror"),
    **_each("hiding history from the net", False, "ignorePreRootHistory ignoreAllHistory"),
    **_each("keeping search results between searches", False, "useEvalCache"),
    **_each(
        "human-style play",
        0.0,
        "humanSLChosenMoveProp humanSLRootExploreProbWeightless humanSLRootExploreProbWeightful "
        "humanSLPlaExploreProbWeightless humanSLPlaExploreProbWeightful "
        "humanSLOppExploreProbWeightless humanSLOppExploreProbWeightful",
    ),
    **_each("rows from inside the search tree", False, "recordTreePositions"),
}

GTP_RULE_KEYS: Mapping[str, str] = {
    "rules": "scoringRules",
    "koRule": "koRules",
    "scoringRule": "scoringRules",
    "taxRule": "taxRules",
    "multiStoneSuicideLegal": "multiStoneSuicideLegals",
    "hasButton": "hasButtons",
}
"""The keys that set the rules for `katago gtp` alone, each with the key that other commands read instead."""

MAX_SEARCH_THREADS = 4096
NO_TIME_LIMIT = 1e12
"""KataGo takes a `maxTime` of this many seconds or more as no limit."""

NOT_APPLYING: Mapping[str, tuple[str, ...]] = {
    reason: tuple(keys.split())
    for reason, keys in {
        "KataGo's threads and devices (see gamesInFlight and engineThreads)": (
            "numGameThreads numNNServerThreadsPerModel numEigenThreadsPerModel nnMutexPoolSizePowerOfTwo "
            "nodeTableShardsPowerOfTwo numVirtualLossesPerThread minPlayoutsPerThread deviceToUse gpuToUse "
            "inputsUseNHWC useNHWC maxBoardSizeForNNBuffer maxBoardXSizeForNNBuffer "
            "maxBoardYSizeForNNBuffer homeDataDir"
        ),
        "KataGo's logs and file writer": (
            "logSearchInfo logMoves logGamesEvery logToStdout logToStderr logTimeStamp logConfigContents logFile "
            "logDir logDirDated maxDataQueueSize firstFileRandMinProp"
        ),
        "KataGo's random numbers (see --seed)": "searchRandSeed",
        "what KataGo has retired, and now ignores too": (
            "fpuUseParentAverage visitsExponent parentValueWeightFactor scaleParentWeight localExplore dataPosLen "
            "noCompensateKomiProb earlyForkGameMinChoices blackPriority matchRepFactor"
        ),
        "the number of games, which selfplay takes from --games or -max-games-total": "numGamesTotal",
        "features that are off": (
            "playoutDoublingAdvantagePla evalCacheMinVisits recordTreeThreshold "
            "recordTreeTargetWeight humanSLProfile humanSLCpuctExploration humanSLCpuctPermanent "
            "humanSLChosenMoveIgnorePass humanSLChosenMovePiklLambda"
        ),
        "KataGo's GTP engine": (
            "logAllGTPCommunication logSearchInfoForChosenMove startupPrintMessageToStderr ogsChatToStderr "
            "analysisPVLen analysisWideRootNoise analysisIgnorePreRootHistory reportAnalysisWinratesAs "
            "searchFactorWhenWinning searchFactorWhenWinningThreshold resignMinScoreDifference "
            "resignMinMovesPerBoardArea dynamicPlayoutDoublingAdvantageCapPerOppLead avoidMYTDaggerHack "
            "assumeMultipleStartingBlackMovesAreHandicap preventCleanupPhase cleanupBeforePass delayMoveScale "
            f"delayMoveMax {' '.join(GTP_RULE_KEYS)}"
        ),
        "what `katago selfplay` has no use for either": (
            "clearBotBeforeSearch allowResignation resignThreshold resignConsecTurns ponderingEnabled "
            "maxPlayoutsPondering maxVisitsPondering maxTimePondering lagBuffer treeReuseCarryOverTimeFactor "
            "overallocateTimeFactor midgameTimeFactor midgameTurnPeakTime endgameTurnTimeDecay obviousMovesTimeFactor "
            "obviousMovesPolicyEntropyTolerance obviousMovesPolicySurpriseTolerance maxRowsPerValFile validationProp "
            "mutexPoolSize"
        ),
    }.items()
}
"""Keys that cannot change play here, whatever their value, grouped by the topic that a notice gives."""

DEVICE_REASON = next(iter(NOT_APPLYING))

_BACK_ENDS = "cuda|trt|metal|opencl|rocm|onnx|coreml"

DEVICE_KEY = re.compile(
    rf"({_BACK_ENDS}|eigen|tensorflow|dummybackend).+|(device|gpu)touse(model\d+)?(thread\d+)?|(inputs)?usenhwc\d*"
)
"""Matches the plain spelling of a key for one of KataGo's back ends or devices."""

PRECISION_KEY = re.compile(rf"({_BACK_ENDS}|)usefp160?")
"""Matches the plain spelling of `useFP16` for a GPU back end, or for model 0."""

PRECISION_OF_ONE_NET = re.compile(rf"({_BACK_ENDS}|)usefp16\d+")
