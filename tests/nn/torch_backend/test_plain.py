from dataclasses import replace

import pytest

from katafleet.common.errors import InputError, KatafleetError
from katafleet.nn.precision import Precision
from katafleet.nn.self_check import self_check
from katafleet.nn.torch_backend import open_backend
from tests.nn.torch_backend import cases


@pytest.mark.parametrize(("name", "frame"), [*((name, 9) for name in cases.TINY_NETS), ("odd", 19), ("wide", 2)])
@pytest.mark.parametrize("optimistic", [False, True])
def test_plain_torch_agrees_with_the_reference_in_fp32(name, frame, optimistic):
    spec = cases.spec_for(cases.load(name), frame, optimistic=optimistic)
    self_check(open_backend(spec).slots, spec, cases.samples(frame), spec.buckets, label="torch", rows=8)


def test_fp16_on_the_cpu_is_refused():
    with pytest.raises(InputError, match="useFP16"):
        open_backend(cases.spec_for(cases.odd_net(), 5, precision=Precision.FP16))


def test_a_gpu_that_torch_cannot_use_is_an_error_and_not_a_cpu_run(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(KatafleetError, match="cannot use the GPU"):
        open_backend(replace(cases.spec_for(cases.odd_net(), 5), on_gpu=True))
