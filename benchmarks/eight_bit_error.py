"""Measures a net's INT8 quantization error, relative to its noise between symmetries. It needs no GPU.

    python -m benchmarks.eight_bit_error NET_FILE [--config CFG] [--games 32] [--player SMALL_NET_FILE]

This is the calibration of `nnPrecision = 8bit`. On a CPU, give a large net a small one to play the games.
"""

import argparse
import dataclasses
from contextlib import closing

from katafleet import nn
from katafleet.configs import DEFAULT_PRESET, load_config
from katafleet.nn.torch_backend.calibration import calibrate
from katafleet.worker.engine.loaded_net import sample_inputs
from katafleet.worker.engine.policy_games import policy_positions


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net")
    parser.add_argument("--config", default=DEFAULT_PRESET)
    parser.add_argument("--games", type=int, default=32)
    parser.add_argument("--player")
    options = parser.parse_args()
    config = load_config(options.config)
    choice, games_net = nn.choose_backend("auto", config.evaluator), nn.read_net(options.player or options.net)
    shape = {"frame": config.frame, "full_frame": config.full_frame}
    sizes = {"max_batch": options.games // 2, "slots": 2, "samples": sample_inputs(**shape)}
    with closing(nn.open_evaluator(games_net, choice, config.evaluator, **shape, **sizes)) as evaluator:
        positions = policy_positions(evaluator, config)
    rounding = calibrate(nn.read_net(options.net), positions, on_gpu=choice.on_gpu).net.rounding
    print(f"on {len(positions.planes) // 2} positions, {rounding}")
    for name in ("error", "symmetry_noise"):
        policy, win_rate, score = dataclasses.astuple(getattr(rounding, name))
        print(f"{name}: policy KL {policy**2:.5f}, win rate {win_rate:.4f}, score {score:.3f}")


if __name__ == "__main__":
    main()
