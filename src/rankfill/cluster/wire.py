"""Messages between the client and the workers: pickles whose large arrays travel beside them, uncopied."""

import pickle
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rankfill.common.arrays import Array
from rankfill.engine import tables

_OWN_FRAME_BYTES = 1 << 16


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An uninitialised array that starts on a cache line, as the kernels like their tables."""
    count = int(np.prod(shape))
    return tables.empty(1, count, dtype)[0, :count].reshape(shape)


def pack(message: Any) -> list[Any]:
    import cloudpickle  # type: ignore[import-untyped]
    from distributed.protocol.serialize import Serialize

    frames: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (small := buffer.raw().nbytes < _OWN_FRAME_BYTES):
            frames.append(buffer.raw())
        return small

    head = memoryview(cloudpickle.dumps(message, protocol=5, buffer_callback=stays_inside))
    return [Serialize(frame) for frame in (head, *frames)]  # type: ignore[no-untyped-call]


def unpack(frames: Any, for_kernels: bool = False) -> Any:
    """Arrays lie anywhere in a received message. `for_kernels` copies each to memory of its own."""
    head, *buffers = (getattr(frame, "data", frame) for frame in frames)  # workers in this process get it as sent
    if for_kernels:
        for at, buffer in enumerate(buffers):
            buffers[at] = aligned((len(buffer),), np.uint8)
            buffers[at][:] = np.frombuffer(buffer, np.uint8)
    return pickle.loads(head, buffers=buffers)
