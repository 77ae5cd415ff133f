"""A request that needs no converting, staging or allocating, for callers that count microseconds."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Container, Mapping
from typing import Any

from kiln._delivery import deliver
from kiln._dtypes import INTEGER_TYPES, PLAIN, Tensor, torch_names
from kiln._operand import Descriptor, inline
from kiln._request import Resources
from kiln._schema import Operator

PACKED_TYPES = {"f": "f32", "q": "i64"}


def _has_plain_pairs(operator: Operator, options: dict[str, Any]) -> bool:
    """Whether every option that is not plain is a pair, which the caller has made a list of integers."""
    known = operator.parameters
    return all(type(value) in PLAIN or known[name].kind == "int_pair" for name, value in options.items())


class DirectRequest:
    """A request whose values and outputs, which are new tensors, lie on a GPU.

    Labels and lengths may go inline. It stands in for a `Request`, whose general code takes twice as long
    between the layers of a model, where the caches are cold. Results that come in the reply are NumPy arrays.
    The benchmark row `call-rnnt-chars` gains from it.
    """

    on_gpu = shares_memory = True
    clobbers_input = False
    caller_outputs = ()  # the outputs are new, and the request keeps them until the daemon has finished

    def __init__(self, method: str, on_sent: Callable[[], None] | None) -> None:
        self.method = method
        self.on_sent = on_sent
        self.segments: list[Any] = []
        self._exports: list[Any] = []
        self._tensors: list[tuple[Tensor, Descriptor, bool, bool]] = []  # the flags: written, transposed

    def takes(
        self,
        options: dict[str, Any],
        inputs: Mapping[str, Any],
        out: Mapping[str, Tensor],
        transposed: Container[str],
        operator: Operator,
        inline_bytes: int,
    ) -> bool:
        """Takes the arguments unless they need a `Request`. `transposed` tensors swap axes 0 and 1."""
        if not operator.results:
            return False
        if not PLAIN.issuperset(map(type, options.values())) and not _has_plain_pairs(operator, options):
            return False
        outputs: dict[str, Descriptor] = {}
        self._parameters = parameters = {**options, "out": outputs}
        names = torch_names()
        for descriptors, tensors in ((parameters, inputs), (outputs, out)):
            for name, value in tensors.items():
                if value is None:
                    continue
                if type(value) is array:
                    dtype: Any = PACKED_TYPES[value.typecode]
                    descriptors[name] = {"dtype": dtype, "shape": (len(value),), "data": value.tobytes()}
                    continue
                dtype, shape = names.get(value.dtype), tuple(value.shape)
                if tensors is inputs and (dtype not in operator.parameters[name].dtypes or value.is_neg()):
                    return False
                if value.is_cuda and shape and 0 not in shape:
                    descriptors[name] = descriptor = {"dtype": dtype, "shape": shape}
                    self._tensors.append((value, descriptor, tensors is out, name in transposed))
                elif tensors is out or dtype not in INTEGER_TYPES:
                    return False
                elif value.is_cpu and value.nbytes <= inline_bytes:
                    descriptors[name] = inline(value.numpy(), dtype)
                else:
                    return False
        return True

    def build(self, session: Resources) -> None:
        exporter = session.exporter()
        for tensor, descriptor, writes, is_transposed in self._tensors:
            export = exporter.export(tensor, reads=not writes, writes=writes)
            self._exports.append(export)
            self.segments.append(export.allocation)
            strides, descriptor["offset"] = export.strides, export.offset
            if is_transposed:
                shape = descriptor["shape"]
                descriptor["shape"] = shape[1::-1] + shape[2:]
                strides = strides[1::-1] + strides[2:]
            descriptor["strides"] = strides
        exporter.wait(self.segments[-1].device)

    def encode(self, region_ids: Mapping[Any, int], shared: bool) -> dict[str, Any]:
        for placed, segment in zip(self._tensors, self.segments):
            placed[1]["region"] = region_ids[segment]
        return self._parameters

    def revoke(self) -> bool:
        return True

    def rebuild(self, session: Resources) -> None:
        """GPU memory stays where it is."""

    def release(self, succeeded: bool) -> None:
        while self._exports:
            self._exports.pop().finish(succeeded)

    def decode(self, results: dict[str, Any]) -> dict[str, Any]:
        deliver(self.method, results, {}, None)
        return results
