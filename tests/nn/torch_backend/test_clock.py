from dataclasses import dataclass

import pytest

from katafleet.nn.torch_backend.clock import BusyClock


@dataclass
class Event:
    milliseconds: float
    done: bool = True

    def reached(self):
        return self.done

    def seconds_since(self, earlier):
        return (self.milliseconds - earlier.milliseconds) / 1000


def test_overlaps_count_once_and_gaps_not_at_all():
    clock = BusyClock()
    for start, end in (0, 10), (5, 15), (6, 8), (14, 16), (30, 34):
        clock.add(Event(start), Event(end))
    assert clock.collect() == pytest.approx(0.020)
    assert clock.collect() == 0


def test_a_batch_that_overtakes_another_is_counted_when_that_one_ends():
    clock, late = BusyClock(), Event(10, done=False)
    clock.add(Event(0), late)
    clock.add(Event(2), Event(4))
    assert clock.collect() == 0
    late.done = True
    assert clock.collect() == pytest.approx(0.010)
