"""NumPy arrays inside JSON."""

import functools
import math
import zlib
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

MAX_BYTES = 2**28  # of a line, and of an unpacked array
_SHORT_BYTES = 256

Dtype = Literal["bool", "int32", "uint32", "int64", "float32", "float64"]


class Packed(msgspec.Struct, frozen=True, gc=False):
    """An array as a zlib stream of little-endian bytes, whose checksum shows any damage."""

    dtype: Dtype
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    data: bytes

    def unpack(self) -> np.ndarray:
        """The array. Raises `ValueError` if it is damaged or too large."""
        dtype = np.dtype(self.dtype).newbyteorder("<")
        size = math.prod(self.shape) * dtype.itemsize
        if size > MAX_BYTES:
            raise ValueError(f"an array is larger than the limit of {MAX_BYTES >> 20} MiB")
        stream = zlib.decompressobj()
        try:
            data = stream.decompress(self.data, size + 1)
        except zlib.error as error:
            raise ValueError(f"an array is corrupt: {error}") from None
        if len(data) != size or not stream.eof:
            raise ValueError(f"an array does not hold the {size} bytes that its shape needs")
        return np.frombuffer(data, dtype).reshape(self.shape)


def pack(array: np.ndarray) -> Packed:
    """The inverse of `Packed.unpack`."""
    name, little_endian = _spelling(array.dtype)
    data = array.astype(little_endian, copy=False).tobytes()
    return Packed(name, array.shape, zlib.compress(data, _effort(array, len(data))))


def pack_each(arrays: np.ndarray) -> list[Packed]:
    """Each of `arrays` along axis 0."""
    (name, little_endian), shape = _spelling(arrays.dtype), arrays.shape[1:]
    effort = _effort(arrays, arrays[:1].nbytes)
    rows = np.ascontiguousarray(arrays, little_endian)
    return [Packed(name, shape, zlib.compress(row.tobytes(), effort)) for row in rows]


def _effort(values: np.ndarray, size: int) -> int:
    """Only long arrays with many zeros gain much, and trying would be most of the cost."""
    return int(size > _SHORT_BYTES and np.count_nonzero(values) <= 0.7 * values.size)


@functools.cache
def _spelling(dtype: np.dtype) -> tuple[Any, np.dtype]:
    """NumPy takes longer to work out a dtype's name than to pack a small array."""
    return dtype.name, dtype.newbyteorder("<")
