"""The rows of the embedded client, and their targets."""

from dataclasses import dataclass

from bench.nms.live_head import head_of
from tests.support.imaging_calls import CONV_METHODS, RADON_METHODS
from tests.support.tensors import Array, Request
from tests.support.workloads import SERVE_SETTINGS


@dataclass(frozen=True)
class GraphCase:
    batch: int
    score_threshold: float
    iou_threshold: float
    speed_up: int  # over TensorRT's EfficientNMS
    first_image: int = 0

    @property
    def head(self) -> Array:
        return head_of(self.batch, self.first_image)

    @property
    def settings(self) -> Request:
        return SERVE_SETTINGS | {"score_threshold": self.score_threshold, "iou_threshold": self.iou_threshold}


@dataclass(frozen=True)
class LiveCase:
    in_graph: bool
    max_added_us: int


GRAPH_CASES = {
    "embedded-nms-b1": GraphCase(1, 0.25, 0.45, 3),
    # EfficientNMS takes the candidates one by one. The first image has 248, and this one 75.
    "embedded-nms-b1-sparse": GraphCase(1, 0.25, 0.45, 3, first_image=1),
    "embedded-nms-b1-low": GraphCase(1, 0.05, 0.45, 30),
    "embedded-nms-b32": GraphCase(32, 0.25, 0.45, 4),
    "embedded-nms-b8-low": GraphCase(8, 0.01, 0.65, 28),
}
LIVE_CASES = {"embedded-live": LiveCase(False, 45), "embedded-live-graph": LiveCase(True, 35)}

LOSS_METHODS = ("ctc_loss", "ctc_align", "rnnt_loss", "rnnt_simple_loss")
CALL_METHODS = {
    f"embedded-call-{method.replace('_', '-')}": method
    for method in ("nms", *LOSS_METHODS, *RADON_METHODS, *CONV_METHODS)
}
MAX_OVERHEAD_US = 5

CPU_WORKLOADS = {f"embedded-cpu-{name}": name for name in ("small", "serve")}
