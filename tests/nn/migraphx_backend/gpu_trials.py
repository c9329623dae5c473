"""Runs nets through the back end in a process that has MIGraphX and the stand-ins, and reports the results."""

import ctypes
import os
import pickle
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn.backend import BackendSpec
from katafleet.nn.migraphx_backend import backend, compiler
from katafleet.nn.migraphx_backend.library import load_migraphx, loaded_file
from katafleet.nn.precision import Precision
from tests.nn.helpers import MI300X, run_natively

FRAME, BATCH = 19, 8
COUNTERS = "device_waits", "device_bytes", "blocks_held", "modules_loaded", "launches", "device_flags"


def counters():
    """Return the counters summed over the stand-in libraries, each of which has its own."""
    libraries = [ctypes.CDLL(str(loaded_file(name))) for name in ("libamdhip64", "libMIOpen", "librocblas")]
    return {name: sum(ctypes.c_long.in_dll(library, name).value for library in libraries) for name in COUNTERS}


def counted(action, *arguments, **options):
    """Call `action`, and return its result and the change in each counter."""
    before, result = counters(), action(*arguments, **options)
    return result, SimpleNamespace(**{name: count - before[name] for name, count in counters().items()})


def open_net(net, *, masks=True, optimistic=False, buckets=(BATCH,), slots=1, **keys):
    spec = BackendSpec(
        net, FRAME, not masks, buckets, slots, True, Precision.FP16, EvaluatorConfig(**keys), None, optimistic
    )
    return backend.open_backend(spec)


def listing(program):
    """Return the program's text, captured from standard output, which is the only place that MIGraphX prints it."""
    with tempfile.TemporaryFile("w+") as file:
        os.dup2(file.fileno(), 1)
        ctypes.CDLL(load_migraphx().path).migraphx_program_print(ctypes.c_void_p(program.handle))
        file.seek(0)
        return file.read()


def compile_and_run(net, cases):
    """For each set of options, return the program's listing and one batch's launches by Python and by native calls."""
    reports = []
    for options in cases:
        print(net.name, options, file=sys.stderr)
        opened = open_net(net, **options)
        (slot,) = opened.slots
        launches = [counted(slot.launch, BATCH, FRAME)[1].launches]
        slot.wait()
        launches.append(counted(run_natively, slot, BATCH, FRAME)[1].launches)
        reports.append((listing(slot._stream.programs[BATCH, FRAME]), launches))
        opened.close()
    return reports


def change_nets(first, second, ladders):
    """For each ladder of buckets, report the cost of opening each net, running both at once, and closing them."""
    compiled, compile_in_child = [], compiler.compile_in_child

    def compile_and_note(folder, buckets, *rest):
        compiled.extend(buckets)
        compile_in_child(folder, buckets, *rest)

    compiler.compile_in_child = compile_and_note
    reports = []
    for buckets in ladders:
        report = SimpleNamespace()
        old, report.first = counted(open_net, first, buckets=buckets, slots=2)
        compiled.clear()
        new, report.second = counted(open_net, second, buckets=buckets, slots=2)
        report.compiled = list(compiled)
        report.one_batch = counted(run_natively, new.slots[0], buckets[0], FRAME)[1]
        report.forty_batches = counted(play_at_once, [*old.slots, *new.slots], buckets[0], 10)[1]
        report.closing = counted(old.close)[1]
        report.afterwards = counted(run_natively, new.slots[0], buckets[0], FRAME)[1]
        new.close()
        report.left = counters()
        reports.append(report)
    return reports


def play_at_once(slots, bucket, times):
    with ThreadPoolExecutor(len(slots)) as pool:
        list(pool.map(lambda slot: [run_natively(slot, bucket, FRAME) for _ in range(times)], slots))


if __name__ == "__main__":
    backend.amd_gpus = lambda: [MI300X]
    exchange = Path(sys.argv[1])
    name, arguments = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(globals()[name](*arguments)))
