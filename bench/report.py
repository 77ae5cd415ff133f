"""Everything that a run has found, as its JSON file holds it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.floors.tables import floor_tables


@dataclass
class Report:
    setting: dict[str, str]
    gpu: bool
    rows: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    tables: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # that each suite took

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "Report":
        """Joins the parts of a run that was split by rows. The first gives the setting."""
        whole, *others = (cls(**json.loads(path.read_text())) for path in paths)
        for part in others:
            whole.rows |= part.rows
            whole.failures |= part.failures
            whole.tables += part.tables
            whole.seconds |= {name: time + whole.seconds.get(name, 0) for name, time in part.seconds.items()}
        return whole

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    def markdown(self) -> str:
        setting = "\n".join(f"- {name}: {text}" for name, text in self.setting.items())
        seconds = ", ".join(f"{name} {time:.0f}" for name, time in self.seconds.items())
        parts = [setting, *self.tables, floor_tables(self.rows)]
        parts.append(f"The run took {sum(self.seconds.values()):.0f} s: {seconds}.")
        parts += [f"FAILED: {what}: {cause}" for what, cause in self.failures.items()]
        return "\n\n".join(filter(None, parts))
