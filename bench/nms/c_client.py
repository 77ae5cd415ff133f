"""kiln's time as a C program sees it."""

from ctypes import POINTER, Structure, byref, c_double, c_size_t, c_void_p, pointer

from bench.common.call_trips import ClientSteps, timing_loops
from bench.common.timing import Sampler
from tests.support import libkiln
from tests.support.libkiln import Detections, NmsOptions, Tensor
from tests.support.tensors import Request, Result, address, to_float32

OUTPUTS = ("counts", "indices", "classes", "scores")


class RoundTrip(Structure):
    _fields_ = (
        ("client", c_void_p),
        ("boxes", POINTER(Tensor)),
        ("scores", POINTER(Tensor)),
        ("options", POINTER(NmsOptions)),
        ("outputs", POINTER(Tensor)),
        ("expected", POINTER(Detections)),
        ("steps", POINTER(ClientSteps)),
    )


def c_sampler(
    client: libkiln.Client, request: Request, expected: Result, steps: ClientSteps | None = None
) -> Sampler:
    loop = timing_loops()

    def sample(count: int) -> list[float]:
        rounded = expected | {"scores": to_float32(expected["scores"])}
        due = Detections(
            len(expected["counts"]), len(expected["indices"]), *(address(rounded[name]) for name in OUTPUTS)
        )
        due.scores_f64 = address(expected["scores"]) if expected["scores"].itemsize == 8 else None
        trip = RoundTrip(
            client=client.handle,
            boxes=pointer(libkiln.tensor_of(request["boxes"])),
            scores=pointer(libkiln.tensor_of(request["scores"])),
            options=pointer(libkiln.nms_options_of(request)),
            expected=pointer(due),
            steps=pointer(steps) if steps else None,
        )
        if "out" in request:
            trip.outputs = (Tensor * len(OUTPUTS))(*(libkiln.tensor_of(request["out"][n]) for n in OUTPUTS))
        microseconds, wrong = (c_double * count)(), c_size_t()
        libkiln.check(loop.round_trip_time(byref(trip), c_size_t(count), microseconds, byref(wrong)))
        if wrong.value:
            raise AssertionError(f"{wrong.value} of {count} answers differ from the reference")
        return list(microseconds)

    return sample
