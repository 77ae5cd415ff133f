"""NMS by ONNX Runtime on the CPU. It is handed float32 scores in its own layout, at no charge."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tests.support.layouts import batched
from tests.support.peer import Peer
from tests.support.tensors import Array, Request, to_float32


def peers(request: Request, threads: int | None = None) -> list[Peer]:
    request = batched(request)
    boxes = np.ascontiguousarray(to_float32(request["boxes"]))
    scores = np.ascontiguousarray(to_float32(request["scores"]).transpose(0, 2, 1))
    session = _session(request, threads)
    inputs = {"boxes": boxes, "scores": scores}

    def run() -> Array:
        selected: Array = session.run(["selected"], inputs)[0]
        return (
            _best_of_each_image(selected, scores, request["max_total"])
            if "max_total" in request
            else selected
        )

    return [Peer("per class", run, lambda rows: {(image, box, label) for image, label, box in rows.tolist()})]


def _session(request: Request, threads: int | None) -> Any:
    # No class can have more in the result than the whole image.
    per_class = min(request.get(cap, request["boxes"].shape[1]) for cap in ("max_per_class", "max_total"))
    constants = {
        "per_class": np.array([per_class], np.int64),
        "iou_threshold": np.array([request["iou_threshold"]], np.float32),
    }
    if "score_threshold" in request:
        constants["score_threshold"] = np.array([request["score_threshold"]], np.float32)
    centred = int(request.get("box_format") == "cxcywh")
    node = helper.make_node(
        "NonMaxSuppression", ["boxes", "scores", *constants], ["selected"], center_point_box=centred
    )
    graph = helper.make_graph(
        [node],
        "nms",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3) for name in ("boxes", "scores")],
        [helper.make_tensor_value_info("selected", TensorProto.INT64, [None, 3])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # The operator runs on one thread, and the others would only spin beside it.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _best_of_each_image(selected: Array, scores: Array, count: int) -> Array:
    """Rows are (image, class, box), and come image after image."""
    starts = np.searchsorted(selected[:, 0], np.arange(1, len(scores)))
    best = []
    for rows in np.split(selected, starts):
        image, label, box = rows.T
        best.append(rows[np.lexsort((label, box, -scores[image, label, box]))[:count]])
    return np.concatenate(best)
