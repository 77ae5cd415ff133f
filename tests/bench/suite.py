"""A suite is one table of the benchmark: a module in suites/ whose `SUITE` is a subclass of Suite."""

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from tests.bench.stage import Stage


class Suite(ABC):
    ROWS: ClassVar[Sequence[str]]

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        self.stage = stage
        self.rows = rows

    @abstractmethod
    def time_kiln(self) -> None:
        """Raises on a wrong answer. Runs for every suite before any peer is loaded."""

    @abstractmethod
    def time_peers(self) -> None:
        """Runs after the stage's daemon has stopped."""

    @abstractmethod
    def records(self) -> dict[str, Any]:
        """Everything measured, by row, for JSON."""

    @abstractmethod
    def markdown(self) -> str: ...


def find_suites() -> list[type[Suite]]:
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("suites"))])
    return [importlib.import_module(f"tests.bench.suites.{module.name}").SUITE for module in modules]
