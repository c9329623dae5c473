"""A net that is compiled, checked and ready to play."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from katafleet.configs import Config
from katafleet.nn import BackendChoice, Evaluator, Net, ProgramCache, open_evaluator
from katafleet.nn.batch import Inputs
from katafleet.storage.records.origins import Origin
from katafleet.worker.engine.plan import EnginePlan, plan_frames
from katafleet.worker.engine.policy_games import policy_positions
from katafleet.worker.engine.preloading import preload_kernels
from katafleet.worker.go import PASS, Position, Rules
from katafleet.worker.search.forest import NetTraits

SAMPLES = 8
GIL_SWITCH_SECONDS = 0.0005
"""How long loading or committing may hold the GIL. At Python's default of 5 ms, a move waits several batches."""


@dataclass(frozen=True, eq=False)
class LoadedNet:
    """A net that is compiled for a device, with the traits that the search needs."""

    name: str
    """The net's name, which is also the folder that its games are filed under."""
    evaluator: Evaluator
    traits: Sequence[NetTraits]
    """The net's traits under each of `Config.revisions`. In selfplay, a bot's number is its index here."""
    origin: Origin
    """The net and device, as games record them. A worker fills in more than the name."""


def sample_inputs(frame: int, full_frame: bool) -> Inputs:
    """Make the self-check's positions: from the opening to a crowded board, under several rules and sizes."""
    generator = np.random.default_rng(0)
    features = []
    for number in range(SAMPLES):
        width, height = (frame, frame) if full_frame else (max(2, frame - number * step // 2) for step in (2, 3))
        rules = Rules(ko="SIMPLE", scoring="TERRITORY", tax="SEKI", suicide=False) if number % 2 else Rules()
        position = Position(width, height, rules, 7.5 - number / 2)
        for _ in range(width * height * (number + 1) // (2 * SAMPLES)):
            points = np.flatnonzero(position.legal_mask()[:PASS])
            if len(points) and not position.finished:
                position.play(int(generator.choice(points)))
        features.append(position.features(frame))
    planes, global_features = (np.stack(arrays) for arrays in zip(*features, strict=True))
    return Inputs(planes, global_features, np.zeros(SAMPLES, np.int32))


def load_net(
    name: str, net: Net, config: Config, choice: BackendChoice, plan: EnginePlan, programs: ProgramCache | None = None
) -> LoadedNet:
    """Compile a net for every bucket and check it. This is slow, and may run on any thread while another net plays."""
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    await_kernels = preload_kernels()

    def make_samples() -> Inputs:
        await_kernels()
        return sample_inputs(config.frame, config.full_frame)

    def play_games(evaluator: Evaluator) -> Inputs:
        await_kernels()
        return policy_positions(evaluator, config=config)

    evaluator = open_evaluator(
        net,
        choice,
        config.evaluator,
        frame=config.frame,
        full_frame=config.full_frame,
        max_batch=plan.max_batch,
        slots=plan.slots,
        make_samples=make_samples,
        programs=programs,
        optimistic=config.uses_optimism,
        play_games=play_games,
        smaller_frames=plan_frames(config, choice, net, plan.games),
    )
    return LoadedNet(name, evaluator, [NetTraits.of(net, revision) for revision in config.revisions], Origin(net=name))
