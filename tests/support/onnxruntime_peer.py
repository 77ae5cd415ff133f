"""NMS by ONNX Runtime on the CPU. It is handed float32 scores in its own layout, at no charge."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tests.support.layouts import batched
from tests.support.peer import Peer
from tests.support.tensors import Array, Request, to_float32

Runner = Callable[[dict[str, Array]], Array]  # from the model's inputs to its result


def peers(request: Request, threads: int | None = None) -> list[Peer]:
    return [model_peer(request, partial(_runner, threads))]


def model_peer(request: Request, runner_of: Callable[[bytes], Runner]) -> Peer:
    request = batched(request)
    boxes = np.ascontiguousarray(to_float32(request["boxes"]))
    scores = np.ascontiguousarray(to_float32(request["scores"]).transpose(0, 2, 1))
    runner = runner_of(_model(request))
    inputs = {"boxes": boxes, "scores": scores}

    def run() -> Array:
        selected = runner(inputs)
        return (
            _best_of_each_image(selected, scores, request["max_total"])
            if "max_total" in request
            else selected
        )

    return Peer("per class", run, lambda rows: {(image, box, label) for image, label, box in rows.tolist()})


def _model(request: Request) -> bytes:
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
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, None, last])
            for name, last in (("boxes", 4), ("scores", None))
        ],
        [helper.make_tensor_value_info("selected", TensorProto.INT64, [None, 3])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
    return bytes(model.SerializeToString())


def _runner(threads: int | None, model: bytes) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # The operator runs on one thread, and the others would only spin beside it.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(["selected"], inputs)[0]


def _best_of_each_image(selected: Array, scores: Array, count: int) -> Array:
    """Rows are (image, class, box), and come image after image."""
    starts = np.searchsorted(selected[:, 0], np.arange(1, len(scores)))
    best = []
    for rows in np.split(selected, starts):
        image, label, box = rows.T
        best.append(rows[np.lexsort((label, box, -scores[image, label, box]))[:count]])
    return np.concatenate(best)
