"""A suite is one table of the benchmark. bench/suites.py lists them all."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from bench.common.stage import Stage


class Suite(ABC):
    ROWS: ClassVar[Sequence[str]]
    SMOKE_ROWS: ClassVar[Sequence[str]] = ()  # what --smoke runs; the first row if this is empty

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        self.stage = stage
        self.rows = rows
        self.failures: dict[str, str] = {}

    @property
    def name(self) -> str:
        return type(self).__name__.removesuffix("Suite")

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return True

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A failure, such as a wrong answer, is printed and kept, and the run goes on."""
        try:
            yield
        except Exception as error:
            self.failures[what] = " ".join(f"{type(error).__name__}: {error}".split())
            print(f"{what}: FAILED\n{traceback.format_exc()}", flush=True)

    @abstractmethod
    def time_kiln(self) -> None:
        """Checks every answer. Runs for every suite before any peer is loaded."""

    def time_peers(self) -> None:  # noqa: B027
        """For peers that run in this process, after the stage's daemon has stopped."""

    @abstractmethod
    def records(self) -> dict[str, Any]:
        """Everything measured, by row, for JSON."""

    @abstractmethod
    def markdown(self) -> str: ...
