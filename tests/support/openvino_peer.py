"""NMS by OpenVINO on the CPU, which runs the model of the ONNX Runtime peer."""

import importlib
import sys
from typing import Any

from tests.support import onnxruntime_peer
from tests.support.peer import Peer
from tests.support.tensors import Array, Request


def peers(request: Request, threads: int | None = None) -> list[Peer]:
    # Without this module OpenVINO sends no statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    core = importlib.import_module("openvino").Core()

    def compiled(model: bytes) -> Any:
        settings = {"INFERENCE_NUM_THREADS": threads or 0, "INFERENCE_PRECISION_HINT": "f32"}
        inference = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()

        def run(inputs: dict[str, Array]) -> Array:
            selected: Array = inference.infer(inputs, share_inputs=True)[0]
            return selected[selected[:, 0].argsort(kind="stable")] if len(inputs["boxes"]) > 1 else selected

        return run

    return [onnxruntime_peer.model_peer(request, compiled)]
