"""Any calls of kiln, timed by the loop in call_trip.c."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from ctypes import POINTER, Structure, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p

import numpy as np

from tests.support import libkiln
from tests.support.settings import BUILD
from tests.support.tensors import Array, address

INPUT, OUTPUT, INTEGER, STRING, FLOAT, BOOL = range(6)


class ClientSteps(Structure):
    _fields_ = (("microseconds", c_double), ("result_bytes", c_size_t))


class TripArgument(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int),
        ("integer", c_int64),
        ("real", c_double),
        ("string", c_char_p),
        ("tensor", libkiln.Tensor),
    )


class CallTrip(Structure):
    _fields_ = (
        ("client", c_void_p),
        ("method", c_char_p),
        ("arguments", POINTER(TripArgument)),
        ("argument_count", c_size_t),
        ("reply_name", c_char_p),
        ("reply_length", c_int64),
        ("replies", c_void_p),
        ("steps", POINTER(ClientSteps)),
    )


@functools.cache
def timing_loops() -> ctypes.CDLL:
    return ctypes.CDLL(str(BUILD / "lib" / "libkiln_round_trip.so"))


def trip_of(
    client: libkiln.Client,
    method: str,
    arguments: Mapping[str, libkiln.Tensor | float | str],
    outputs: Mapping[str, libkiln.Tensor],
    reply: str | None,
    items: int,
) -> CallTrip:
    """`reply` names any result, one f32 for each of `items`, that comes in the reply."""
    every = [_argument(name, value) for name, value in arguments.items()]
    every += [TripArgument(name.encode(), OUTPUT, tensor=tensor) for name, tensor in outputs.items()]
    listed = (TripArgument * len(every))(*every)
    return CallTrip(
        client.handle, method.encode(), listed, len(listed), reply.encode() if reply else None, items
    )


def time_trips(
    trips: Sequence[CallTrip], rounds: int, steps: ClientSteps | None = None
) -> tuple[list[float], list[Array]]:
    """Gives each round's microseconds, and each trip's replies as [rounds, items]."""
    replies = [np.empty((rounds, trip.reply_length), np.float32) for trip in trips]
    for trip, buffer in zip(trips, replies, strict=True):
        trip.replies, trip.steps = address(buffer), ctypes.pointer(steps) if steps else None
    listed, times = (CallTrip * len(trips))(*trips), (c_double * rounds)()
    libkiln.check(timing_loops().call_trip_time(listed, c_size_t(len(trips)), c_size_t(rounds), times))
    return list(times), replies


def _argument(name: str, value: libkiln.Tensor | float | str) -> TripArgument:
    if isinstance(value, str):
        return TripArgument(name.encode(), STRING, string=value.encode())
    if isinstance(value, int):
        return TripArgument(name.encode(), BOOL if isinstance(value, bool) else INTEGER, value)
    if isinstance(value, float):
        return TripArgument(name.encode(), FLOAT, real=value)
    return TripArgument(name.encode(), INPUT, tensor=value)
