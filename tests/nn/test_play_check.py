import numpy as np
import pytest

from katafleet import nn
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn.backend import BackendSpec
from katafleet.nn.play_check import find_mismatch, find_net_fault
from katafleet.nn.precision import Precision
from katafleet.nn.self_check import FP16_TOLERANCE, REFERENCES, Reference
from katafleet.worker.engine.loaded_net import sample_inputs


@pytest.fixture
def sample():
    """A sample with correct outputs, as if from a device in FP16."""
    net, inputs = nn.random_net("tiny", 1), sample_inputs(7, False)
    reference = REFERENCES[net] = Reference(
        BackendSpec(net, 7, False, (1,), 1, False, Precision.FP16, EvaluatorConfig()), inputs
    )
    return nn.Sample(net, Precision.FP16, inputs, reference.evaluate(inputs))


@pytest.mark.parametrize("output", ["policy", "values", "ownership"])
def test_one_row_decides_only_if_it_is_far_off(sample, output):
    array, size = getattr(sample.outputs, output), REFERENCES[sample.net].typical[output]
    assert find_mismatch(sample) is None
    array[-1] += 3 * FP16_TOLERANCE.average * size
    assert find_mismatch(sample) is None
    array[:3] += 5 * FP16_TOLERANCE.average * size
    assert find_mismatch(sample)
    array[:3] -= 5 * FP16_TOLERANCE.average * size
    array[-1] += size
    mismatch = find_mismatch(sample, max_rows=1)
    assert "in 1 of 8 positions" in mismatch.description
    assert find_net_fault(sample.net, mismatch.inputs, Precision.FP16) is None


def test_outputs_for_points_off_the_board_do_not_count(sample):
    off_board = (sample.inputs.planes & 1) == 0
    assert off_board[-1].any()
    sample.outputs.ownership[off_board] = np.float32(1e4)
    assert find_mismatch(sample) is None
