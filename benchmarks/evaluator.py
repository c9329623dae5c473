"""The evaluator alone: evals/s with no engine, each kernel's share of the time, and the cost of a change of net.

    python benchmarks/evaluator.py b18c384nbt --batch 256 --kernels

NET is a file or the name of an architecture. The rows are random planes on boards that fill the frame.
"""

import argparse
import statistics
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from katafleet import nn
from katafleet.configs import parse_config
from katafleet.nn.backend import host_buffers
from katafleet.nn.batch import PLANES, SYMMETRIES, Inputs
from katafleet.nn.model.summary import flops_per_eval
from katafleet.worker.engine.policy_games import policy_positions

FRAME = 19
THREADS = 2
SLOTS_PER_THREAD = 2


def fill(inputs: Inputs) -> Inputs:
    random = np.random.default_rng(0)
    inputs.planes[:] = np.bitwise_and.reduce(random.integers(1 << PLANES, size=(3, *inputs.planes.shape))) | 1
    inputs.global_features[:] = random.random(inputs.global_features.shape) - 0.5
    inputs.symmetry[:] = np.arange(len(inputs.symmetry)) % SYMMETRIES
    return inputs


def open_evaluator(
    net: nn.Net, batch: int, masked: bool, backend: str = "torch", precision: str = "auto"
) -> nn.Evaluator:
    job = parse_config(f"bSizes = {FRAME}", [f"nnPrecision={precision}"])
    config = job.evaluator
    samples = fill(host_buffers(SYMMETRIES, FRAME)[0])
    choice = nn.choose_backend(backend, config)
    slots = THREADS * SLOTS_PER_THREAD
    evaluator = nn.open_evaluator(
        net,
        choice,
        config,
        frame=FRAME,
        full_frame=not masked,
        max_batch=batch,
        slots=slots,
        make_samples=lambda: samples,
        play_games=partial(policy_positions, config=job),
    )
    for slot in evaluator.slots:
        fill(slot.inputs)
    return evaluator


def keep_busy(evaluator: nn.Evaluator, rows: int, stop: threading.Event) -> list[float]:
    """Submit batches from several threads until `stop` is set. Returns the time at which each finished."""
    finished = []

    def work(first: int) -> None:
        slots = evaluator.slots[first::THREADS]
        for slot in slots:
            slot.submit(rows)
        while not stop.is_set():
            for slot in slots:
                slot.wait()
                finished.append(time.perf_counter())
                slot.submit(rows)
        for slot in slots:
            slot.wait()

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    return sorted(finished)


def evals_per_second(evaluator: nn.Evaluator, rows: int, seconds: float) -> float:
    """Measure the throughput, leaving out the first quarter of the run, in which the GPU's clocks settle."""
    stop = threading.Event()
    threading.Timer(seconds, stop.set).start()
    finished = keep_busy(evaluator, rows, stop)
    # Batches come back in bursts, so only whole rounds of the slots are counted.
    rounds = finished[len(finished) // 4 :: len(evaluator.slots)]
    return rows * len(evaluator.slots) * (len(rounds) - 1) / (rounds[-1] - rounds[0])


def report_repeats(evaluator: nn.Evaluator, rows: int, seconds: float) -> None:
    """Repeat one batch, and print how many of its results differ. Any difference means that a kernel has a race."""
    results: Counter[bytes] = Counter()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for slot in evaluator.slots:
            slot.submit(rows)
        for slot in evaluator.slots:
            slot.wait()
            results[b"".join(array[:rows].tobytes() for array in vars(slot.outputs).values())] += 1
    print(f"batch {rows}: {results.total() - max(results.values())} of {results.total()} repeats differ")


def report_switch(playing: nn.Evaluator, net: nn.Net, masked: bool, backend: str, rate: float) -> None:
    """Print how long it takes to load a net while another plays, and how much play that costs."""
    batch, stop = playing.buckets[-1], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        play = pool.submit(keep_busy, playing, batch, stop)
        started = time.perf_counter()
        try:
            open_evaluator(net, batch, masked, backend, playing.precision).close()
        finally:
            stop.set()
    seconds = time.perf_counter() - started
    lost = seconds - (len(play.result()) + len(playing.slots)) * batch / rate
    print(f"a change of net takes {seconds:.1f} s in the background, and costs {lost:.2f} s of play")


def report_kernels(net: nn.Net, batch: int, masked: bool) -> None:
    """Print each kernel's share of the time, timed alone on two streams with its inputs partly in the cache."""
    import torch

    from katafleet.nn.torch_backend import fused, graphs
    from katafleet.nn.torch_backend.fusion import fuse
    from katafleet.nn.torch_backend.launch import Workspace

    space = Workspace(batch, FRAME, torch.device("cuda"))
    times, launches = defaultdict(list), {}
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        ops = fuse(net, [FRAME], not masked, space.device)
        tiles = fused.tiles_for(ops, space, FRAME, not masked)
        for op, tile in zip(ops, tiles, strict=True):
            launch = op.launch(space, batch, tile)
            launches[launch.signature] = launch
            launch.run()
            before = [space[buffer].clone() for buffer in op.writes]
            times[launch.signature].append(graphs.seconds_for(launch))
            for buffer, saved in zip(op.writes, before, strict=True):
                space[buffer].copy_(saved)
    total = sum(map(sum, times.values()))
    for signature, seconds in sorted(times.items(), key=lambda item: -sum(item[1])):
        launch = launches[signature]
        sizes = " ".join(
            f"{name}={launch.arguments[name]}" for name in ("K", "N", "TAPS_X") if name in launch.arguments
        )
        each = statistics.median(seconds) * 1e6
        print(f"{sum(seconds) / total:6.1%} {len(seconds):3} x {each:6.1f} us  {launch.kernel.fn.__name__} {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", metavar="NET")
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--precision", default="auto", help="as for the key nnPrecision")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--masked", action="store_true", help="keep the masks that smaller boards need")
    parser.add_argument("--buckets", action="store_true", help="time the smaller buckets too")
    parser.add_argument("--repeats", action="store_true", help="look for races by repeating one batch")
    parser.add_argument("--switch", action="store_true", help="load the net again while it plays")
    parser.add_argument("--kernels", action="store_true", help="time each of the torch back end's kernels")
    options = parser.parse_args()

    net = nn.random_net(options.net) if options.net in nn.ARCHITECTURES else nn.read_net(options.net)
    started = time.perf_counter()
    evaluator = open_evaluator(net, options.batch, options.masked, options.backend, options.precision)
    print(f"{net.name}: opened and checked in {time.perf_counter() - started:.1f} s")
    for bucket in evaluator.buckets if options.buckets else evaluator.buckets[-1:]:
        rate = evals_per_second(evaluator, bucket, options.seconds / (1 if bucket == options.batch else 4))
        print(f"batch {bucket}: {rate:,.0f} evals/s, {rate * flops_per_eval(net, FRAME) / 1e12:.0f} TFLOP/s")
        if options.repeats:
            report_repeats(evaluator, bucket, options.seconds / 4)
    if options.switch:
        report_switch(evaluator, net, options.masked, options.backend, rate)
    evaluator.close()
    if options.kernels:
        report_kernels(evaluator.net, options.batch, options.masked)


if __name__ == "__main__":
    main()
