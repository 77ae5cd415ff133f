"""How each tensor of a call travels to the daemon and back. This module does no I/O."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from kiln import _arguments, _foreign
from kiln._delivery import deliver
from kiln._dtypes import STORAGE, Tensor, torch_dtype
from kiln._heap import Heap
from kiln._inputs import Inputs
from kiln._layout import Sizes, dense_like
from kiln._operand import (
    Operand,
    check_host_output,
    encoded_settings,
    inline,
    outputs_of,
    overwritten_input,
)
from kiln._schema import NO_SCHEMA, Operator, Parameter, Plan
from kiln._staging import place_by_reference, place_result, recover_if_remapped, stage
from kiln._views import View, array_view
from kiln.errors import BadType


class Resources(Protocol):
    """The parts of a session that a request is built from."""

    heap: Heap
    inline_bytes: int
    operators: dict[str, Operator]
    shares_gpu_memory: bool

    def exporter(self) -> Any: ...


class Request:
    like: Tensor = None
    in_place = False  # the daemon may write the gradient over the caller's input
    was_copied = False  # libkiln has copied the regions' tensors, as it does behind a proxy
    _shared = False
    _plan: Plan | None = None

    def __init__(
        self,
        method: str,
        parameters: Mapping[str, Any],
        out: Mapping[str, Tensor] | None,
        orders: Mapping[str, Sizes] = {},
        is_fresh: bool = False,
    ) -> None:
        """A result in `orders` gets its axes in the order of those strides, unless it is empty."""
        self.method = method
        self._given = parameters, out
        self._orders, self._is_fresh = orders, is_fresh
        self._exports: list[Any] = []
        self.segments: list[Any] = []
        self.caller_outputs: list[Operand] = []  # those that the daemon writes in the caller's own memory

    def timeout(self, limit: float) -> float:
        """The lesser of `limit` and the call's own time-out, in seconds. The daemon judges a bad one."""
        if (given := self._given[0].get("timeout_ms")) is None:
            return limit
        given = _arguments.scalar_of("timeout_ms", given)
        return given / 1000 if isinstance(given, (int, float)) and 0 <= given < limit * 1000 else limit

    # ---- Building ----

    def build(self, session: Resources) -> PlanQuery | None:
        """Converts the arguments and allocates the results, or returns the query for their shapes."""
        self._filled = self._on_gpu = False
        self.segments, self.caller_outputs = [], []
        self._heap, self._inline_bytes = session.heap, session.inline_bytes
        self._shares_gpu_memory = session.shares_gpu_memory
        self._operator = operator = session.operators.get(self.method, NO_SCHEMA)
        inputs = Inputs(operator, self._given[0])
        self._settings, self._inputs, self._as_numpy = inputs.settings, inputs.tensors, inputs.as_numpy
        self._outputs: dict[str, Operand] = {}
        self.like = inputs.like
        for name, operand in self._inputs.items():
            self._add_input(name, operand)
        if self._given[1] is not None:
            for name, output in outputs_of(self._given[1], self._is_fresh).items():
                self._add_output(name, output)
        if operator.gradients and self._settings.get("grad", True):
            for name, source in operator.gradients.items():
                if name not in self._outputs and source in self._inputs:
                    self._add_gradient(name, self._inputs[source])
        elif self._plan is None and operator.needs_plan and len(self._outputs) < len(operator.results):
            return self._look_up_plan(session)
        self._complete(session)
        return None

    def _look_up_plan(self, session: Resources) -> PlanQuery | None:
        tensors = [(name, each.dtype, each.shape) for name, each in self._inputs.items()]
        settings = self._settings.copy()
        settings.pop("timeout_ms", None)
        key = (*tensors, *settings.items())
        try:
            self._plan = self._operator.plans.get(key)
        except TypeError:  # a list or a map among the settings is the daemon's to judge
            self._plan = []
        if self._plan is not None:
            self._complete(session)
            return None
        described = {name: {"dtype": dtype, "shape": tuple(shape)} for name, dtype, shape in tensors}
        small = {
            name: inline(each.array, each.dtype) for name, each in self._inputs.items() if _is_inline(each)
        }
        query = {"method": self.method, "parameters": {**settings, **described, **small}}
        return Request("plan", query, None), partial(self._accept_plan, session, key)

    def _accept_plan(self, session: Resources, key: Any, answer: dict[str, Any]) -> None:
        self._plan = self._operator.remember(key, answer["results"])
        self._complete(session)

    def _complete(self, session: Resources) -> None:
        if self._plan:
            self._add_planned_results(self._plan)
        if self._on_gpu:
            self._export(session.exporter())
        if self._as_numpy:
            self.like = None

    def _add_input(self, name: str, operand: Operand) -> None:
        if not operand.dtype:
            parameter = self._operator.parameters.get(name) or Parameter(name)
            operand.array, operand.dtype = _arguments.numpy_input(
                parameter, _foreign.on_host(name, operand.tensor)
            )
            operand.tensor = operand.array
        elif operand.array is None and self._shares_gpu_memory:
            self._on_gpu = True
            return
        elif operand.array is None:
            _make_twin(name, operand)
        if operand.array.base is None or operand.is_twin or not place_by_reference(operand, self._heap):
            if operand.array.nbytes <= self._inline_bytes:
                return
            stage(operand, self._heap)
        self._use(operand.segment)

    def _use(self, segment: Any) -> None:
        if segment not in self.segments:
            self.segments.append(segment)

    def _add_gradient(self, name: str, source: Operand) -> None:
        if source.array is None:
            logits = source.tensor
            strides, _ = dense_like(source.shape, logits.stride(), 1)
            self._outputs[name] = Operand(logits.new_empty_strided(logits.shape, strides), source.dtype)
        elif source.segment is not None:
            layout = source.descriptor
            self._add_region_result(name, source.dtype, layout["shape"], tuple(layout["strides"]))

    def _add_planned_results(self, plan: Plan) -> None:
        first = self._inputs.get(self._operator.first_tensor)
        on_gpu = first.tensor if first and first.array is None and not self._as_numpy else None
        for name, dtype, shape in plan:
            size = math.prod(shape) * STORAGE[dtype].itemsize
            fits_reply = on_gpu is None and size <= self._inline_bytes and name not in self._orders
            if name in self._outputs or size == 0 or fits_reply:
                continue
            order = self._orders.get(name, (1,) * len(shape))
            if on_gpu is None:
                self._add_region_result(name, dtype, shape, order)
            else:
                strides, _ = dense_like(shape, order, 1)
                tensor = on_gpu.new_empty_strided(shape, strides, dtype=torch_dtype(dtype))
                self._outputs[name] = Operand(tensor, dtype)

    def _add_region_result(self, name: str, dtype: str, shape: Sizes, order: Sizes) -> None:
        result = self._outputs[name] = Operand(None, dtype)
        place_result(result, self._heap, shape, order)
        self._use(result.segment)

    def _add_output(self, name: str, output: Operand) -> None:
        if not output.dtype:
            raise BadType(
                f"out.{name}: found another library's GPU array, which only an embedded client writes"
            )
        self._outputs[name] = output
        if output.array is None and self._shares_gpu_memory:
            self._on_gpu = True
            return
        if output.array is None:
            _make_twin(name, output)
        check_host_output(name, output, self._inputs, self._outputs, self._operator)
        if not output.is_twin and place_by_reference(output, self._heap):
            self.caller_outputs.append(output)
            self.in_place |= overwritten_input(name, output, self._inputs, self._operator) is not None
        elif output.array.nbytes > self._inline_bytes:
            stage(output, self._heap)
        else:
            return
        self._use(output.segment)

    def _export(self, exporter: Any) -> None:
        """The daemon sees only copies, so it never writes the caller's GPU memory."""
        grad = self._outputs.get("grad")
        overwritten = grad and overwritten_input("grad", grad, self._inputs, self._operator)
        for writes, operands in ((False, self._inputs), (True, self._outputs)):
            for name, operand in operands.items():
                if operand.array is not None:
                    continue
                if operand is grad and overwritten:
                    operand.segment, operand.descriptor = overwritten.segment, overwritten.descriptor
                    continue
                # A copy comes back whole, so rows that the result may not fill have to go with it.
                reads = not writes or self._may_have_spare_rows(name, operand)
                export = exporter.export(operand.tensor, reads=reads, writes=writes or operand is overwritten)
                self._exports.append(export)
                operand.place(export.allocation, operand.shape, export.strides, 0)
                self._use(export.allocation)
        exporter.wait(self._exports[-1].allocation.device)

    def _may_have_spare_rows(self, name: str, output: Operand) -> bool:
        if self._is_fresh or (self._given[1] or {}).get(name) is None:
            return False
        source = self._inputs.get(self._operator.gradients.get(name, ""))
        return source is None or source.shape != output.shape

    # ---- Sending ----

    def encode(self, slots: Mapping[Any, int], shared: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """Gives the parameters and outputs. Unless host regions are `shared`, their tensors go as copies."""
        self._shared = shared
        parameters = encoded_settings(self._settings)
        for name, operand in self._inputs.items():
            if operand.segment is None:
                parameters[name] = array_view(operand.array, operand.dtype)
            elif shared or operand.array is None:
                if operand.staged is not None and not self._filled:
                    operand.staged[...] = operand.array
                parameters[name] = _reference(operand, slots)
            else:
                whole = np.broadcast_to(operand.array, operand.descriptor["shape"])
                parameters[name] = array_view(whole, operand.dtype)
        self._filled |= shared
        if not self._outputs:
            return parameters, {}
        placed = [each for each in self._outputs.items() if each[1].segment is not None]
        return parameters, {
            name: _reference(each, slots) for name, each in placed if shared or each.array is None
        }

    @property
    def clobbers_input(self) -> bool:
        """Whether the request, as it was last encoded, has the daemon write over the caller's input."""
        return self.in_place and self._shared

    # ---- Without a reply ----

    def revoke(self) -> bool:
        """Makes the daemon's late writes harmless. Returns False if the caller has to wait for them."""
        safe = True
        for output in self._outputs.values():
            if output.array is None or output.segment is None or not self._shared:
                continue
            if output in self.caller_outputs:
                safe &= self._heap.revoke(output.segment, output.descriptor["offset"], output.array)
            else:
                output.segment.retired = True
        return safe

    def rebuild(self, session: Resources) -> None:
        """Builds again, so that the next attempt shares no output with the last."""
        self.release(False)
        self.build(session)

    # ---- Results ----

    def release(self, succeeded: bool) -> None:
        """Releases the GPU tensors. The daemon must have finished with them."""
        while self._exports:
            self._exports.pop().finish(succeeded)

    def decode(self, results: dict[str, Any]) -> dict[str, Any]:
        for output in self.caller_outputs:
            if self._shared and not self.was_copied:
                recover_if_remapped(output)
        if self._inputs:
            deliver(self.method, results, self._outputs, self.like)
        return results


def _is_inline(operand: Operand) -> bool:
    return operand.segment is None and operand.array is not None


def _make_twin(name: str, operand: Operand) -> None:
    operand.array = _arguments.stored_torch(name, operand.tensor.detach().cpu(), operand.dtype)
    operand.is_twin = True


def _reference(operand: Operand, slots: Mapping[Any, int]) -> View:
    place, segment = operand.descriptor, operand.segment
    shape, strides = tuple(place["shape"]), tuple(place["strides"])
    return View(segment.start + place["offset"], operand.dtype, shape, strides, False, slots[segment], None)


# A request for `plan`, and the function that takes its answer and completes the build.
PlanQuery = tuple[Request, Callable[[dict[str, Any]], None]]
