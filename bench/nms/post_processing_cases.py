"""The rows of a detector's whole post-processing, and their targets."""

from bench.common.target_suite import Case

ULTRALYTICS, TORCHVISION, PADDED = "ultralytics", "torchvision", "padded"

# Each has its target on the CPU, and that on a GPU.
_TARGETS: dict[tuple[str, str], tuple[float | None, float | None]] = {
    (ULTRALYTICS, "predict"): (2, None),
    (ULTRALYTICS, "validation"): (100, None),
    (ULTRALYTICS, "oriented"): (5, None),
    (ULTRALYTICS, "segmentation"): (10, 5),
    (TORCHVISION, "retinanet"): (5, 5),
    (TORCHVISION, "ssd"): (5, 5),
    (TORCHVISION, "faster-rcnn"): (5, 5),
    (TORCHVISION, "fcos"): (None, None),
    # These have the heads and settings of the rows `embedded-nms-*`.
    (PADDED, "b1"): (None, 1.5),
    (PADDED, "b1-sparse"): (None, 1.5),
    (PADDED, "b32"): (None, 2),
    (PADDED, "b1-low"): (None, 8),
    (PADDED, "b8-low"): (None, 8),
}
CASES = {
    f"post-{job}-{workload}{'-gpu' if on_gpu else ''}": Case(job, workload, on_gpu, targets[on_gpu])
    for on_gpu in (False, True)
    for (job, workload), targets in _TARGETS.items()
}
