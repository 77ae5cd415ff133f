"""A request that needs no converting, staging or allocating, for callers that count microseconds."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any

from kiln._arguments import INTEGERS, PAIRS
from kiln._delivery import deliver
from kiln._dtypes import Tensor, torch_names
from kiln._operand import Descriptor, inline

if TYPE_CHECKING:
    from kiln._session import Session

PLAIN = frozenset((bool, int, float, str, type(None)))
PACKED_TYPES = {"f": "f32", "q": "i64"}
INTEGER_TYPES, FLOAT_TYPES = ("i64", "i32"), ("f32", "f16", "bf16", "f64")


def _has_plain_pairs(options: dict[str, Any]) -> bool:
    """Whether all that is not plain is pairs, which the caller has made lists of integers."""
    return PAIRS.issuperset([name for name, value in options.items() if type(value) not in PLAIN])


class DirectRequest:
    """Its values and its outputs, which are new tensors, lie on a GPU. Labels and lengths may go inline.

    It stands in for a `Request`, whose general code takes twice as long between the layers of a model, where
    the caches are cold. Results that come in the reply are NumPy arrays.
    """

    on_gpu = lends_memory = True
    spoils_its_input = False
    exposed = ()  # nobody else holds the outputs, and the request keeps them for as long as need be

    def __init__(self, method: str, meanwhile: Callable[[], None] | None) -> None:
        self.method = method
        self.meanwhile = meanwhile
        self.homes: list[Any] = []
        self._exports: list[Any] = []
        self._tensors: list[tuple[Tensor, Descriptor, bool, bool]] = []  # whether written, and turned

    def takes(
        self,
        options: dict[str, Any],
        inputs: Mapping[str, Any],
        out: Mapping[str, Tensor],
        turned: Container[str],
        inline_bytes: int,
    ) -> bool:
        """False if they need a `Request`. The `turned` tensors are sent with their first two axes swapped."""
        if not PLAIN.issuperset(map(type, options.values())) and not _has_plain_pairs(options):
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
                wanted = INTEGER_TYPES if name in INTEGERS else FLOAT_TYPES
                if tensors is inputs and (dtype not in wanted or value.is_neg()):
                    return False
                if value.is_cuda and shape and 0 not in shape:
                    descriptors[name] = descriptor = {"dtype": dtype, "shape": shape}
                    self._tensors.append((value, descriptor, tensors is out, name in turned))
                elif name in INTEGERS and tensors is inputs and value.is_cpu and value.nbytes <= inline_bytes:
                    descriptors[name] = inline(value.numpy(), dtype)
                else:
                    return False
        return True

    def build(self, session: Session) -> None:
        exporter = session.exporter()
        for tensor, descriptor, writes, is_turned in self._tensors:
            export = exporter.export(tensor, reads=not writes, writes=writes)
            self._exports.append(export)
            self.homes.append(export.allocation)
            strides, descriptor["offset"] = export.strides, export.offset
            if is_turned:
                shape = descriptor["shape"]
                descriptor["shape"] = shape[1::-1] + shape[2:]
                strides = strides[1::-1] + strides[2:]
            descriptor["strides"] = strides
        exporter.wait(self.homes[-1].device)

    def encode(self, region_ids: Mapping[Any, int], shared: bool) -> dict[str, Any]:
        for placed, home in zip(self._tensors, self.homes):
            placed[1]["region"] = region_ids[home]
        return self._parameters

    def take_back(self) -> bool:
        return True

    def rebuild(self, session: Session) -> None:
        """GPU memory stays where it is."""

    def release(self, succeeded: bool) -> None:
        while self._exports:
            self._exports.pop().finish(succeeded)

    def decode(self, results: dict[str, Any]) -> dict[str, Any]:
        deliver(self.method, results, {}, None)
        return results
