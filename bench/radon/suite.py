"""The Radon transforms: on the caller's GPU memory, and on two CPU threads for both sides."""

from bench.common.imaging_rows import Finding, Row, listed, worst_error
from bench.common.imaging_suite import ImagingSuite
from bench.common.markdown import microseconds, yes_or_no
from bench.common.stage import CPU_ONLY_ARGUMENTS, Stage
from bench.radon.cases import ASTRA, CPU_CASES, GPU_CASES, RADON_TARGET_RATIOS, RadonCase


class RadonSuite(ImagingSuite[RadonCase]):
    CASES = GPU_CASES
    ROWS = tuple(CASES)
    WORKER = "bench.radon.worker"
    TITLE = "Radon, with a GPU; images a second."

    def cells(self, row: Row[RadonCase]) -> list[dict[str, str]]:
        return [_cells(row, row.case, method) for method in row.kiln]


class CpuOnlyRadonSuite(RadonSuite):
    CASES = CPU_CASES
    ROWS = tuple(CASES)
    TITLE = "Radon, CPU only; images a second."

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return True

    def time_kiln(self) -> None:
        self.time_rows(CPU_ONLY_ARGUMENTS)


def _cells(row: Row[RadonCase], case: RadonCase, method: str) -> dict[str, str]:
    def rate(finding: Finding) -> float:
        return 1e6 * case.batch / finding.timing.median_us

    kiln = row.kiln[method]
    assert kiln.from_python
    peers = {name: found[method] for name, found in row.peers.items() if found}
    ratios = {name: rate(kiln) / rate(found) for name, found in peers.items()}
    targets = {f"{case.target_rate:,}": rate(kiln) >= case.target_rate} if case.target_rate else {}
    for name in [ASTRA] if ASTRA in peers else peers:
        targets[f"{RADON_TARGET_RATIOS[name]}x {name}"] = ratios[name] >= RADON_TARGET_RATIOS[name]
    return {
        "Method": method,
        "kiln, µs": microseconds(kiln.timing.median_us),
        "kiln from C": f"{rate(kiln):,.0f}",
        "From Python": f"{1e6 * case.batch / kiln.from_python.median_us:,.0f}",
        "Peer": listed(f"{rate(found):,.1f} {name}" for name, found in peers.items()),
        "Ratio": listed(f"{ratio:.1f}x" for ratio in ratios.values()),
        "Target": listed(targets),
        "Met": listed(map(yes_or_no, targets.values())),
        "Error": worst_error([kiln]),
        "Peer's error": worst_error(peers.values()),
    }
