"""Typed calls of kiln.h on tensors that lie on the GPU, each with the check of its answer."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_size_t, c_void_p
from typing import Any

import numpy as np
import torch

from bench.embedded import gpu_memory
from bench.embedded.cases import GRAPH_CASES, LOSS_METHODS
from bench.nms.live_head import head_request
from tests.support import imaging_calls, libkiln, loss_batches, loss_compare, loss_workloads
from tests.support.compare import assert_same
from tests.support.loss_calls import Call
from tests.support.stored_answers import reference_answer
from tests.support.tensors import Array, Request, Result

PADDED_RESULTS = ("counts", "indices", "classes", "scores", "boxes")

# A typed call takes its inputs in this order. Its options and its results follow.
INPUTS = ("logits", "am", "lm", "labels", "image", "sinogram", "angles", "x", "w", "bias", "dy")

SMALL_LOSS = {"batch": 8, "frames": 50, "labels": 10, "classes": 28}
SMALL_CONV = {"x": (2, 16, 16, 16), "w": (16, 16, 3, 3)}


class PaddedOutputs(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, POINTER(libkiln.Tensor)) for name in (*PADDED_RESULTS, "parents")),
    )


class TypedCall:
    def __init__(
        self,
        function: str,
        arguments: Sequence[Structure | None],
        inputs: Sequence[Any],
        results: dict[str, Any],
        check: Callable[[Result], object],
    ) -> None:
        """`arguments` follow the client, and point into `inputs` and `results`."""
        self.function, self.results, self.check = function, results, check
        self.pointers = [c_void_p(ctypes.addressof(each) if each else None) for each in arguments]
        self._kept_alive = arguments, inputs

    def enqueue(self, client: libkiln.Client) -> None:
        """Uses PyTorch's current stream."""
        client.set_stream(torch.cuda.current_stream().cuda_stream)
        libkiln.check(getattr(libkiln.library(), f"kiln_{self.function}")(client.handle, *self.pointers))


def padded_answer(head: Array, settings: Request) -> Result:
    return reference_answer(head_request(head, settings | {"padded": True, "return_boxes": True}))


def padded_nms(head: Any, settings: Request, pinned: bool = False) -> TypedCall:
    """`head` is a [B, 4 + C, N] tensor on the GPU. The results lie there too, unless they are `pinned`."""
    expected = padded_answer(head.cpu().numpy(), settings)
    results = {name: gpu_memory.place(np.zeros_like(expected[name]), pinned) for name in PADDED_RESULTS}
    places = [ctypes.pointer(gpu_memory.describe(tensor)) for tensor in results.values()]
    views = libkiln.yolo_views_of(gpu_memory.describe(head), classes=head.shape[1] - 4, extras=0)
    outputs = PaddedOutputs(ctypes.sizeof(PaddedOutputs), *places)
    arguments = [views.boxes, views.scores, libkiln.nms_options_of(settings), outputs]
    return TypedCall("nms_padded", arguments, [head], results, lambda got: assert_same(got, expected))


def small_call(method: str) -> TypedCall:
    """The kernels are short, so that the call's own cost shows."""
    if method == "nms":
        case = GRAPH_CASES["embedded-nms-b1"]
        return padded_nms(gpu_memory.place(case.head), case.settings)
    if method in LOSS_METHODS:
        loss = _small_loss(method)
        check = functools.partial(loss_compare.assert_right, call=loss)
        unwanted = 1 if method == "rnnt_simple_loss" else 0  # its `starts`
        return _with_default_options(method, loss.request, loss.results_like(), check, unwanted)
    if method in imaging_calls.RADON_METHODS:
        question = imaging_calls.radon_question(method)
    else:
        question = imaging_calls.conv_question(method, SMALL_CONV["x"], SMALL_CONV["w"])
    like = {name: exact.astype(question.dtype) for name, exact in question.exact.items()}
    return _with_default_options(method, question.request, like, question.assert_right)


def _small_loss(method: str) -> Call:
    if method == "ctc_loss":
        return Call(method, loss_workloads.workload("ctc_chars", full=True))
    kind = next(kind for kind, its_method in loss_batches.METHOD_OF.items() if its_method == method)
    return loss_batches.full_batch(kind, **SMALL_LOSS)


def _with_default_options(
    method: str, request: Request, like: Result, check: Callable[[Result], object], unwanted: int = 0
) -> TypedCall:
    """`like` has the results' types and shapes, in the call's order. `unwanted` more are left out."""
    inputs = [gpu_memory.place(request[name]) for name in INPUTS if name in request]
    results = {name: gpu_memory.place(np.zeros_like(array)) for name, array in like.items()}
    arguments = [*map(gpu_memory.describe, inputs), None, *map(gpu_memory.describe, results.values())]
    return TypedCall(method, arguments + [None] * unwanted, inputs, results, check)
