"""What is measured for a row of the Radon transforms or the convolutions, which times several methods."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from bench.common.split import Split
from bench.common.timing import Timing


class Case(Protocol):
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def methods(self) -> tuple[str, ...]: ...
    @property
    def peers(self) -> tuple[str, ...]: ...


CaseT = TypeVar("CaseT", bound=Case)


@dataclass(frozen=True)
class Finding:
    """Of one method on the whole batch. `error` is against float64."""

    timing: Timing
    error: float | None
    from_python: Timing | None = None
    split: Split | None = None


@dataclass
class Row(Generic[CaseT]):
    """Findings by method."""

    case: CaseT
    kiln: dict[str, Finding] = field(default_factory=dict)
    peers: dict[str, dict[str, Finding]] = field(default_factory=dict)
    matrix_multiply_adds_per_second: float | None = None  # in the row's type, for a convolution's floor


def listed(texts: Iterable[str], separator: str = ", ") -> str:
    return separator.join(texts) or "-"


def worst_error(findings: Iterable[Finding]) -> str:
    errors = [found.error for found in findings if found.error is not None]
    return f"{max(errors):.1e}" if errors else "-"
