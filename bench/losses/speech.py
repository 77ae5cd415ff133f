"""The steps of speech recipes from Python: k2's pruned transducer, TDT, and CTC decoding."""

from bench.common.drop_in_cases import KILN
from bench.common.stage import CPU_ONLY_THREADS
from bench.common.target_suite import Case, TargetSuite

PRUNED, TDT, DECODE = "pruned", "tdt", "decode"
AS_K2 = f"{KILN}, as k2"

_CASES = (
    Case(PRUNED, "speech", False, None),
    Case(PRUNED, "speech", True, 8),
    Case(PRUNED, "chars", False, None),
    Case(PRUNED, "chars", True, None),
    Case(TDT, "speech", True, 10),
    Case(TDT, "chars", False, None),
    Case(TDT, "chars", True, None),
    Case(DECODE, "beam", False, 3),
    Case(DECODE, "beam", True, None, max_us=2000),
    Case(DECODE, "greedy", False, None),
    Case(DECODE, "greedy", True, None),
)
CASES = {f"speech-{case.job}-{case.workload}{'-gpu' if case.on_gpu else ''}": case for case in _CASES}


class SpeechSuite(TargetSuite):
    CASES = CASES
    ROWS = tuple(CASES)
    SMOKE_ROWS = ("speech-pruned-chars", "speech-decode-greedy")
    WORKER = "bench.losses.speech_worker"
    LEGEND = (
        "Speech recipes, called from Python and embedded; medians in µs. A loss has its backward pass, and "
        "the shape of that RNN-T workload. Decoding takes 32 items of 400 frames and 500 classes, and its "
        f"beam is 10. --peer names k2 and NeMo. Rows on the CPU have {CPU_ONLY_THREADS} threads on both "
        "sides, and a call on the GPU is followed by a wait."
    )

    def cells(self, name: str) -> dict[str, str]:
        return super().cells(name) | {"Through kiln.torch.k2": self.measured[name].median(AS_K2)}
