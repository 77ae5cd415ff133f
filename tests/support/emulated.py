"""kilnd_emulated, with mock GPUs that fail on demand."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from tests.support.daemon import Daemon, options
from tests.support.settings import BUILD

EMULATED = BUILD / "bin" / "kilnd_emulated"

Fault = Literal["hang", "fail", "poison", "no_memory"]


class EmulatedDaemon(Daemon):
    def __init__(self, faults: Path, gpus: int = 1, **settings: object) -> None:
        self._faults = faults
        command = ["env", f"KILN_MOCK_GPUS={gpus}", f"KILN_MOCK_FAULTS={faults}", str(EMULATED)]
        super().__init__(*options(**{"backend": "cuda", "spin_us": 0} | settings), command=command)

    def inject(self, fault: Fault) -> None:
        (self._faults / fault).touch()

    @contextmanager
    def fault(self, fault: Fault) -> Iterator[None]:
        self.inject(fault)
        try:
            yield
        finally:
            (self._faults / fault).unlink()
