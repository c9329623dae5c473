"""One net's state in a dispatcher: its queues, its slots and its counters."""

from bisect import bisect_left
from collections import Counter

import numpy as np

from katafleet.nn import Evaluator, Sample
from katafleet.nn.backend import host_buffers
from katafleet.nn.batch import Outputs
from katafleet.nn.buckets import pad, rows_worth_sending
from katafleet.nn.native import CALL_WORDS
from katafleet.worker.dispatch import records as r
from katafleet.worker.dispatch.batches import copy_counts, copy_samples, run_batches
from katafleet.worker.dispatch.links import Route
from katafleet.worker.search.forest import Forest
from katafleet.worker.search.records import NetBuffers

SAMPLE_ROWS = 8


class NetBatches:
    """Evaluates the games in one net's queues, in batches, on one evaluator."""

    def __init__(self, evaluator: Evaluator, queue: int, traffic: r.Traffic, forest: Forest) -> None:
        self.evaluator, self.queue = evaluator, queue
        self._traffic, self._forest = traffic, forest
        self.route = Route(
            queue,
            frame_of_side=[bisect_left(evaluator.frames, side) for side in range(forest.frame + 1)],
            lacks_optimism=not evaluator.optimistic and any(bot.uses_optimism for bot in forest.bots),
        )
        buckets = evaluator.buckets
        counts = range(buckets[-1] + 1)
        self._tables = r.NetTables(
            rows_to_send=np.array([rows_worth_sending(count, buckets) for count in counts]),
            bucket_of=np.array([bisect_left(buckets, count) for count in counts]),
            evals=np.zeros(len(buckets), np.int64),
            batches=np.zeros(len(buckets), np.int64),
            samples=NetBuffers.of(*host_buffers(SAMPLE_ROWS, forest.frame, optimistic=evaluator.optimistic)),
        )
        self._slots = [self._new_slot(number) for number in range(len(evaluator.slots))]
        self._batches_sampled = 0

    def _new_slot(self, number: int) -> r.SlotMemory:
        slot, buckets = self.evaluator.slots[number], self.evaluator.buckets
        pad(slot.inputs, 0, buckets[-1])
        batches = r.BatchState.zeros(1)
        batches["net_queue"] = self.queue
        frames = self.evaluator.frames
        words = [[call.words() for call in slot.native_calls(bucket, frame)] for frame in frames for bucket in buckets]
        calls = np.array(words, np.int64).reshape(len(frames), len(buckets), len(words[0]), CALL_WORDS)
        return r.SlotMemory(batches, np.zeros(buckets[-1], np.int64), NetBuffers.of(slot.inputs, slot.outputs), calls)

    def run(self, number: int, wait: bool) -> None:
        """Run batches on this slot until the net is closed or the dispatcher stops; without `wait`, at most one."""
        slot, memory, forest = self.evaluator.slots[number], self._slots[number], self._forest.memory
        batch = memory.batches[0]
        while reason := run_batches(self._traffic, self._tables, memory, forest.rows, forest.searches, wait):
            rows, frame = int(batch["rows"]), self.evaluator.frames[batch["frame"]]
            if reason == r.RUN_IN_PYTHON:
                slot.submit(rows, frame)
                slot.wait()
            elif reason == r.CALL_FAILED:
                calls = slot.native_calls(self.evaluator.buckets[self._tables.bucket_of[rows]], frame)
                raise calls[batch["failed_call"]].error(int(batch["status"]))
            else:
                slot.require_finite(rows)

    def evals_and_batches(self) -> tuple[Counter[int], Counter[int]]:
        """Return the number of rows evaluated so far and the number of batches, each by bucket size."""
        counts = np.empty((2, len(self.evaluator.buckets)), np.int64)
        copy_counts(self._traffic, self._tables, counts)
        evals, batches = (+Counter(dict(zip(self.evaluator.buckets, row, strict=True))) for row in counts.tolist())
        return evals, batches

    def take_sample(self) -> Sample | None:
        """Return one row from each of the latest batches, newest last, or None if no batch ran since the last call."""
        inputs, outputs = host_buffers(SAMPLE_ROWS, self._forest.frame, optimistic=self.evaluator.optimistic)
        batches = copy_samples(self._traffic, self._tables, NetBuffers.of(inputs, outputs))
        if batches == self._batches_sampled:
            return None
        self._batches_sampled = batches
        rows = np.arange(max(0, batches - SAMPLE_ROWS), batches) % SAMPLE_ROWS
        return Sample(
            self.evaluator.net,
            self.evaluator.precision,
            inputs.rows(rows),
            Outputs(*(array[rows] for array in vars(outputs).values())),
        )
