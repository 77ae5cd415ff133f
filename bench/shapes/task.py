"""One shape's work, in the two forms in which it is timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

from bench.common.drop_in_sides import CallSide, Makers
from bench.common.torch_calls import Call


@dataclass(frozen=True)
class Setting:
    device: str
    outside_peers: Sequence[ModuleType]
    side: type[CallSide]


@dataclass(frozen=True)
class Task:
    makers: Makers  # of kiln's call from Python, and of the peers'
    calls: Callable[[], list[Call]]  # the same work as generic calls, which have no outputs yet
