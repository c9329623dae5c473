from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.nn import NonFiniteError, SelfCheckError
from katafleet.nn.backend import CpuSlot
from katafleet.nn.buckets import bucket_ladder, rows_worth_sending
from tests.nn.helpers import MIXED, TINY, assert_close, boards, evaluator, record_batches, run, submit, tiny_net


@given(st.integers(1, 5000), st.none() | st.lists(st.integers(1, 9000), max_size=8), st.booleans())
def test_a_ladder_rises_to_the_largest_batch(max_batch, wanted, on_gpu):
    ladder = bucket_ladder(max_batch, wanted, on_gpu=on_gpu)
    assert list(ladder) == sorted(set(ladder))
    assert ladder[0] >= 1 and ladder[-1] == max_batch
    assert wanted is None or set(ladder) == {size for size in wanted if size < max_batch} | {max_batch}


@pytest.mark.parametrize(("count", "sent"), [(3, 3), (9, 8), (31, 31), (128, 128), (150, 128), (254, 254), (256, 256)])
def test_rows_wait_for_the_next_batch_unless_padding_is_cheaper(count, sent):
    assert rows_worth_sending(count, bucket_ladder(256, None, on_gpu=True)) == sent


def test_a_batch_runs_in_the_smallest_bucket_and_is_timed(monkeypatch):
    opened = evaluator(nnBuckets=(2, 5, 64))
    assert opened.buckets == (2, 5, 8)
    buckets, seconds = record_batches(opened, monkeypatch)
    for count in (1, 2, 3, 8):
        run(opened.slots[0], boards(count, 7))
    opened.close()
    assert buckets == [2, 2, 5, 8]
    assert len(seconds) == 4 and min(seconds) > 0


def test_what_was_left_in_the_padding_rows_does_not_matter():
    slot, rows = evaluator(tiny_net(MIXED), nnBuckets=()).slots[0], boards(3, 7)
    expected = run(slot, rows)
    slot.inputs.planes[:], slot.inputs.global_features[:], slot.inputs.symmetry[:] = 0, np.nan, 99
    assert_close(run(slot, rows), expected, 0)
    assert (slot.inputs.planes[3:] == 1).all()
    assert np.isfinite(slot.outputs.policy).all()


def test_slots_run_side_by_side():
    slots, batches = evaluator(slots=3).slots, [boards(8 - seed, 7, seed=seed) for seed in range(3)]
    expected = [run(slots[0], rows) for rows in batches]

    def repeat(index):
        for _ in range(20):
            assert_close(run(slots[index], batches[index]), expected[index], 0)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(repeat, range(3)))


def test_a_slot_takes_one_batch_that_fits():
    slot = evaluator().slots[0]
    for count in (0, 9):
        with pytest.raises(ValueError, match="cannot submit"):
            slot.submit(count)
    submit(slot, boards(1, 7))
    with pytest.raises(ValueError, match="1 in flight"):
        slot.submit(1)


def test_non_finite_output_during_play_is_an_error():
    slot, rows = evaluator(tiny_net(MIXED)).slots[0], boards(2, 7)
    rows.global_features[1, 0] = np.inf
    with pytest.raises(NonFiniteError, match=MIXED) as raised:
        run(slot, rows)
    assert raised.value.net is tiny_net(MIXED)
    assert np.array_equal(raised.value.inputs.planes, rows.planes[1:])


def test_a_net_that_overflows_is_refused_before_it_plays():
    with pytest.raises(SelfCheckError, match=r"not finite.*useFP16=false"):
        evaluator(replace(TINY, conv_in=TINY.conv_in * 1e6), useFP16=True)
    with pytest.raises(SelfCheckError, match="even in FP32"):
        evaluator(replace(TINY, conv_in=TINY.conv_in * 3e38))


def swapped(inputs, outputs, bucket):
    outputs.policy[:, :-1], outputs.ownership[:] = outputs.ownership.copy(), outputs.policy[:, :-1].copy()


def transposed(inputs, outputs, bucket):
    outputs.policy[:, :-1] = outputs.policy[:, :-1].reshape(-1, 7, 7).transpose(0, 2, 1).reshape(-1, 49)


def one_symmetry_wrong(inputs, outputs, bucket):
    outputs.ownership[inputs.symmetry == 6] = outputs.ownership[inputs.symmetry == 6, ::-1]


def rows_leak(inputs, outputs, bucket):
    outputs.policy[1:bucket] += 0.1 * (outputs.policy[: bucket - 1] - outputs.policy[1:bucket])


def second_half_repeats_the_first(inputs, outputs, bucket):
    if bucket == 24:
        outputs.policy[8:16] = outputs.policy[:8]


def padding_poisons_a_row(inputs, outputs, bucket):
    if (inputs.planes[bucket - 1] == 1).all():
        outputs.values[0] = np.nan


def pass_lost(inputs, outputs, bucket):
    outputs.policy[:, -1] += 0.5


def one_bucket_drifts(inputs, outputs, bucket):
    outputs.values[:] *= 1.04 if bucket == 12 else 1


@pytest.mark.parametrize("net", [TINY, tiny_net(MIXED)], ids=["flat", "sharp"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (swapped, r"policy\[.*ownership\["),
        (transposed, r"policy\[\d+\] in row .* but should be"),
        (one_symmetry_wrong, r"ownership\[.*symmetry 6"),
        (rows_leak, "policy"),
        (second_half_repeats_the_first, "batch of 24: policy"),
        (padding_poisons_a_row, "values is not finite in row 0"),
        (pass_lost, r"policy\[49\]"),
        (one_bucket_drifts, "batch of 12: values is off by"),
    ],
)
def test_the_self_check_catches_a_quietly_wrong_back_end_even_in_fp16(monkeypatch, net, fault, message):
    launch = CpuSlot.launch

    def faulty(slot, bucket, frame):
        launch(slot, bucket, frame)
        fault(slot.inputs, slot.outputs, bucket)

    monkeypatch.setattr(CpuSlot, "launch", faulty)
    with pytest.raises(SelfCheckError, match=message):
        evaluator(net, max_batch=24, nnBuckets=(4, 12), useFP16=True)


def test_the_self_check_notices_a_back_end_that_writes_nothing(monkeypatch):
    monkeypatch.setattr(CpuSlot, "launch", lambda slot, bucket, frame: None)
    with pytest.raises(SelfCheckError, match="policy is not finite"):
        evaluator()
