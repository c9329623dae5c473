"""Declares the records that Numba kernels work on, so that one class gives both the dtype and the types for mypy.

    class Edge(KernelRecord):
        visits: Int32
        priors: Annotated[NDArray[np.float32], 2, MOVES]  # an array field gives its shape

    edges = Edge.zeros(100)  # a RecordArray[Edge], with the dtype `Edge.dtype`

These classes are never instantiated. At run time a record is one element of a structured NumPy array. A kernel gets it
by reference and reads its fields as attributes (`edge.visits`). Python has to index it instead (`edge["visits"]`).
"""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Self, TypeVar, cast, get_args, get_origin, overload

import numpy as np

CACHE_LINE = 64

# The types of scalar fields. Kernels compute with them as plain numbers. A `bool` needs no alias, and hashes are
# declared as `np.uint64`, because Numba does not keep a uint64 unsigned in arithmetic with a signed integer.
Int16 = Annotated[int, np.int16]
Int32 = Annotated[int, np.int32]
Int64 = Annotated[int, np.int64]
Float32 = Annotated[float, np.float32]
Float64 = Annotated[float, np.float64]

_Element = TypeVar("_Element")


class RecordArray(np.ndarray[tuple[int, ...], np.dtype[np.void]], Generic[_Element]):
    """The static type of an array of records. An array with two axes is a `RecordArray[RecordArray[...]]`.

    An element of a numeric array has the type Any, and so would the record that it indexes. Declare such an index as
    an `int` first, or mypy will not check the record's fields.
    """

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __getitem__(self, key: int | np.integer[Any]) -> _Element: ...
        @overload
        def __getitem__(self, key: slice) -> Self: ...
        @overload
        def __getitem__(self, key: str) -> np.ndarray[Any, Any]: ...
        def __getitem__(self, key: Any) -> Any: ...

        def __setitem__(self, key: int | str, value: Any) -> None: ...  # type: ignore[override]


class KernelRecord:
    """The base class of record declarations. Fields are laid out in order as in a C struct, inherited ones first."""

    dtype: ClassVar[np.dtype[np.void]]
    field_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        declarations = [base for base in reversed(cls.__mro__) if KernelRecord in base.__mro__[1:]]
        fields = [field for declaration in declarations for field in declaration.__annotations__.items()]
        cls.dtype = np.dtype([(name, _dtype_of(annotation)) for name, annotation in fields], align=True)
        cls.field_names = tuple(name for name, _ in fields)

    @classmethod
    def zeros(cls, length: int) -> RecordArray[Self]:
        """Allocate an array of zeroed records."""
        return cast("RecordArray[Self]", np.zeros(length, cls.dtype))

    @classmethod
    def empty(cls, length: int) -> RecordArray[Self]:
        """Allocate an array of uninitialised records."""
        return cast("RecordArray[Self]", np.empty(length, cls.dtype))

    if TYPE_CHECKING:
        # Python's access to fields by name. NumPy checks these names at run time.
        def __getitem__(self, field: str) -> Any: ...
        def __setitem__(self, field: str, value: Any) -> None: ...


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Allocate a zeroed array that starts on a cache line. Its static type is that of the field it is stored in."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def _dtype_of(annotation: Any) -> Any:
    """Return what `np.dtype` needs for a field with this annotation."""
    if get_origin(annotation) is not Annotated:
        return annotation.dtype if issubclass(annotation, KernelRecord) else annotation
    declared, *details = get_args(annotation)
    if declared in (int, float):
        return details[0]
    # An array's element type is its innermost type argument, even if NDArray[T] expands to ndarray[shape, dtype[T]].
    element = declared
    while arguments := get_args(element):
        element = arguments[-1]
    return _dtype_of(element), tuple(details)
