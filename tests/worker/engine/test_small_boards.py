"""Each batch runs in the smallest frame that holds its boards."""

import numpy as np
import pytest

from katafleet.configs import parse_config
from katafleet.nn import choose_backend, open_evaluator, random_net
from katafleet.worker.dispatch.dispatcher import run_requests
from katafleet.worker.engine.loaded_net import sample_inputs
from katafleet.worker.go import Position, Rules
from katafleet.worker.search.forest import Forest, NetTraits
from katafleet.worker.search.requests import EvalRequest, Stakes
from tests.worker.engine.playing import Play
from tests.worker.engine.test_threads import THREADS, tickets

SIZES = [(3, 3), (7, 2), (5, 4), (2, 3), (4, 4), (6, 7)] * 4


def record_frames(evaluator):
    """Return a list that gets each batch's frame, and the longest side of its boards."""
    batches, side = [], evaluator.frames[-1]
    for slot in evaluator.slots:

        def submit(count, frame, slot=slot, original=slot.submit):
            _, ys, xs = np.nonzero(slot.inputs.planes[:count].reshape(-1, side, side) & 1)
            batches.append((frame, 1 + max(*ys, *xs)))
            original(count, frame)

        slot.submit = submit
    return batches


def evaluate(smaller_frames, max_batch):
    config, net = parse_config("bSizes = 7"), random_net("tiny")
    choice = choose_backend("onnxruntime", config.evaluator)
    shape = {"frame": 7, "full_frame": False, "max_batch": max_batch, "slots": 1, "smaller_frames": smaller_frames}
    evaluator = open_evaluator(net, choice, config.evaluator, make_samples=lambda: sample_inputs(7, False), **shape)
    batches = record_frames(evaluator)
    forest = Forest(config, games=len(SIZES), frame=7, max_visits=1, cache_entries=0)
    requests = [EvalRequest(Position(*size, Rules(), number), Stakes(), number) for number, size in enumerate(SIZES)]
    return run_requests(forest, evaluator, NetTraits.of(net, config), requests), batches


def test_boards_are_batched_by_frame_and_get_their_own_results():
    (results, batches), (expected, _) = evaluate((3, 5), max_batch=8), evaluate((), max_batch=8)
    assert sorted(batches) == [(3, 3), (5, 5), (7, 7)]
    for result, other in zip(results, expected, strict=True):
        assert result.values.white_lead == pytest.approx(other.values.white_lead, abs=1e-4)


def test_games_that_cannot_fill_the_slots_share_one_batch():
    assert evaluate((3, 5), max_batch=len(SIZES))[1] == [(7, 7)]


def test_threads_play_games_of_several_frames_to_their_end():
    sizes = {"bSizes": "3,5", "bSizeRelProbs": "4,1", "allowRectangleProb": 0, "gamesInFlight": 12, "nnMaxBatchSize": 2}
    play = Play(tickets(16), **THREADS | sizes)
    batches = record_frames(play.net.evaluator)
    with play:
        play.until_finished(16)
    assert set(batches) == {(3, 3), (5, 5)}
