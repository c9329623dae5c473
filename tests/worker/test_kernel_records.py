from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.kernel_records import Float32, Int16, KernelRecord, RecordArray


class Inner(KernelRecord):
    flag: bool
    key: np.uint64


class Base(KernelRecord):
    count: Int16


class Outer(Base):
    value: Float32
    grid: Annotated[NDArray[np.int8], 2, 3]
    one: Inner
    several: Annotated[RecordArray[Inner], 4]


def test_a_class_declares_an_aligned_dtype_with_its_inherited_fields_first():
    inner = np.dtype([("flag", "?"), ("key", "u8")], align=True)
    fields = [("count", "i2"), ("value", "f4"), ("grid", "i1", (2, 3)), ("one", inner), ("several", inner, 4)]
    assert Outer.zeros(1).dtype == np.dtype(fields, align=True)
    assert Base.field_names == ("count",)
