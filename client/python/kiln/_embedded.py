"""Runs a client's calls in this process."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from kiln import _foreign
from kiln._delivery import of_kind
from kiln._dtypes import STORAGE, Array, Tensor, loaded_torch, torch_dtype
from kiln._heap import Heap
from kiln._in_place import DIRECT_TYPES, NO_GPU, converted, native_tensor, torch_facts
from kiln._layout import Sizes, dense_like
from kiln._native import EmbeddedLink, operators, survey
from kiln._operand import Operand
from kiln._schema import NO_SCHEMA, Operator
from kiln.errors import Disconnected, OutOfMemory

BACKENDS = {None: 0, "cpu": 1, "cuda": 2}
MAX_THREADS = 1024


@functools.cache
def _operators() -> dict[str, Operator]:
    return {name: Operator(schema) for name, schema in msgpack.unpackb(operators()).items()}


class EmbeddedSession:
    path = None

    def __init__(self, backend: str | None, threads: int | None) -> None:
        self._backend, self._threads = BACKENDS[backend], threads or 0
        self.heap = Heap(0)
        self.closed = False
        self._gpus: set[int] = set()  # those on which calls may be enqueued
        # Each call in flight has a link of its own. They are kept by the threads that they may use.
        self._idle: defaultdict[int, list[EmbeddedLink]] = defaultdict(list)
        self._give_back(self._threads, self._take(self._threads))

    def fill(self, method: str, parameters: dict[str, Any], out: dict[str, Tensor]) -> dict[str, Array]:
        """Writes torch tensors that autograd has not saved, and gives the other results on the host."""
        if not (torch_facts().has_exchange_api and (fit := survey(method, parameters, DIRECT_TYPES))):
            found = self.call(method, {**parameters, "as_numpy": True}, out, is_fresh=True)
            return {name: result for name, result in found.items() if name not in out}
        threads, stream = self._place(fit[1], fit[2])
        link = self._take(threads)
        try:
            link.prepare(method, parameters, stream)
            results = link.run(out)
        finally:
            self._give_back(threads, link)
        return {name: _array_of(*result) for name, result in results.items() if type(result) is tuple}

    def call(
        self,
        method: str,
        parameters: Mapping[str, Any],
        out: Mapping[str, Tensor] | None,
        orders: Mapping[str, Sizes] = {},
        is_fresh: bool = False,
    ) -> dict[str, Any]:
        """A result in `orders` gets its axes in the order of those strides."""
        operator = _operators().get(method, NO_SCHEMA)
        fit = survey(method, parameters, DIRECT_TYPES) if out is None else None
        values, outputs, like, has_torch, gpu = (
            (parameters, {}, *fit) if fit else converted(operator, parameters, out, is_fresh)
        )
        # These results need no Operand. The benchmark rows `drawn-conv-*` gain from that.
        has_direct_results, direct = fit is not None and like is not None, {}
        threads, stream = self._place(has_torch, gpu)
        link = self._take(threads)
        try:
            link.prepare(method, values, stream)
            for name, (dtype, shape) in link.plan().items() if operator.results else ():
                order = orders.get(name)
                if name in operator.gradients:
                    order = _strides_of(values.get(operator.gradients[name]))
                if has_direct_results and _suits_torch(like, dtype):
                    direct[name] = _new_tensor(like, dtype, shape, order)
                elif name not in outputs:
                    outputs[name] = _new_result(like, dtype, shape, order)
            native = {name: native_tensor(name, each) for name, each in outputs.items()} if outputs else {}
            results = link.run(direct | native)
        finally:
            self._give_back(threads, link)
        if type(results) is bytes:
            return dict(msgpack.unpackb(results))
        for name, result in results.items():
            if name in direct:
                results[name] = direct[name]
            elif type(result) is int:
                results[name] = _delivered(outputs[name], result, like)
            else:
                results[name] = of_kind(like, _array_of(*result), result[0])
        found: dict[str, Any] = results
        return found

    def _place(self, has_torch: bool, gpu: int) -> tuple[int, Any]:
        """Gives a call's limit on threads, and its stream."""
        if gpu != NO_GPU:
            self._gpus.add(gpu)
            return self._threads, torch_facts().stream(gpu)
        return self._threads or (torch_facts().count_threads() if has_torch else 0), None

    def _take(self, threads: int) -> EmbeddedLink:
        if self.closed:
            raise Disconnected("the client is closed")
        try:
            return self._idle[threads].pop()
        except IndexError:
            return EmbeddedLink(self._backend, min(threads, MAX_THREADS))

    def _give_back(self, threads: int, link: EmbeddedLink) -> None:
        link.finish()
        if not self.closed:
            self._idle[threads].append(link)

    def synchronize(self) -> None:
        for gpu in self._gpus.copy():
            loaded_torch().cuda.synchronize(gpu)
        for threads, idle in list(self._idle.items()):
            taken = [self._take(threads) for _ in range(len(idle))]
            try:
                for link in taken:
                    link.check()
            finally:
                idle.extend(reversed(taken))

    def close(self) -> None:
        self.closed = True
        self._idle.clear()
        self.heap.close()


def _array_of(dtype: str, shape: Sizes, data: bytearray) -> Array:
    return np.ndarray(shape, STORAGE[dtype], data)


def _strides_of(tensor: Any) -> Sizes | None:
    strides: Sizes | None = tensor.stride() if hasattr(tensor, "stride") else getattr(tensor, "strides", None)
    return strides


def _suits_torch(like: Tensor, dtype: str) -> bool:
    """Whether PyTorch should allocate a result.

    Only masks are u8. On the host they take less time to draw than PyTorch's pages take to fault in, whereas
    NumPy asks for huge pages.
    """
    return dtype != "u8" or bool(like.is_cuda)


def _new_tensor(like: Tensor, dtype: str, shape: Sizes, order: Sizes | None) -> Tensor:
    strides = dense_like(shape, order or (1,) * len(shape), 1)[0]
    return like.new_empty_strided(shape, strides, dtype=torch_dtype(dtype))


def _new_result(like: Tensor, dtype: str, shape: Sizes, order: Sizes | None) -> Operand:
    is_torch = like is not None and not _foreign.is_foreign(like)
    if is_torch and _suits_torch(like, dtype):
        return Operand(_new_tensor(like, dtype, shape, order), dtype)
    if like is not None and not is_torch and not _foreign.is_on_host(like):
        return Operand(_foreign.empty_beside(like, shape, dtype), "")
    stored = STORAGE[dtype]
    try:
        array = np.empty(shape, stored)
    except (MemoryError, ValueError) as failure:
        raise OutOfMemory(f"a result could not be allocated: {failure}") from None
    if order:
        array = np.ndarray(shape, stored, array, 0, dense_like(shape, order, stored.itemsize)[1])
    return Operand(None, dtype, array)


def _delivered(output: Operand, rows: int, like: Tensor) -> Tensor:
    if output.tensor is None:
        return of_kind(like, output.array, output.dtype)
    if output.staged is not None:
        output.array[:rows] = output.staged[:rows]
    return output.tensor if rows == output.tensor.shape[0] else output.tensor[:rows]
