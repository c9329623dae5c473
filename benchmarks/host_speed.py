"""The engine against a stand-in device with a fixed latency, so that the host's side can be measured on any machine.

    python benchmarks/host_speed.py [--config CFG] [--set KEY=VALUE] [--latency-us 200] [--middle-game]

The stand-in outputs noise. Random moves make more ladders than a net's do, so the middle game costs a little more
here than in real play.
"""

import argparse
import ctypes
import dataclasses
from functools import partial

import numpy as np

from katafleet.configs import load_config
from katafleet.configs.presets import MIDDLE_GAME
from katafleet.nn import Evaluator, choose_backend, random_net
from katafleet.nn.backend import BackendSpec, host_buffers
from katafleet.nn.buckets import bucket_ladder
from katafleet.nn.native import NativeCall
from katafleet.nn.precision import Precision
from katafleet.storage.records.origins import Origin
from katafleet.worker.engine import LoadedNet
from katafleet.worker.engine.benchmark import Arm, format_report, run_benchmark
from katafleet.worker.search.forest import NetTraits

LIBC = ctypes.CDLL(None)


class StandInSlot:
    """A slot with fixed random outputs. Games land in different rows of each batch, so their results still vary."""

    def __init__(self, spec, latency_us, generator):
        self.inputs, self.outputs = host_buffers(spec.buckets[-1], spec.frame)
        # About as sharp as a trained net's policy, and it almost never passes.
        self.outputs.policy[:] = 4 * generator.normal(size=self.outputs.policy.shape)
        self.outputs.policy[:, -1] = -20
        self.outputs.values[:] = 0.05 * generator.normal(size=self.outputs.values.shape)
        self.latency_us = latency_us

    def native_calls(self, bucket, frame):
        return [NativeCall(LIBC.usleep, (self.latency_us,), OSError)]


class StandInDevice:
    def __init__(self, spec, latency_us):
        generator = np.random.default_rng(0)
        self.slots = [StandInSlot(spec, latency_us, generator) for _ in range(spec.slots)]

    def close(self):
        pass


def stand_in_choice(settings, latency_us):
    device = f"a stand-in with a latency of {latency_us} us"
    return dataclasses.replace(choose_backend("onnxruntime", settings), name="noise", device=device, on_gpu=True)


def load_stand_in(name, net, config, choice, plan, programs=None, *, latency_us):
    buckets = bucket_ladder(plan.max_batch, config.evaluator.nn_buckets, on_gpu=True)
    spec = BackendSpec(
        net, config.frame, config.full_frame, buckets, plan.slots, True, Precision.FP16, config.evaluator
    )
    evaluator = Evaluator(StandInDevice(spec, latency_us), spec, ())
    return LoadedNet(name, evaluator, [NetTraits.of(net, config)], Origin(net=name))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default="mi300x")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--latency-us", type=int, default=200)
    parser.add_argument("--middle-game", action="store_true")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    config = load_config(options.config, [*(MIDDLE_GAME if options.middle_game else ()), *options.set])
    arms = [Arm(options.config, config, stand_in_choice(config.evaluator, options.latency_us))]
    load = partial(load_stand_in, latency_us=options.latency_us)
    print(format_report(run_benchmark(arms, random_net("tiny", 0), options.seconds, load=load)))


if __name__ == "__main__":
    main()
