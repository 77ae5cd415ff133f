"""The operators' schemas in `info`, and the result shapes that `plan` gives."""

import numpy as np
import pytest

from tests.support.scenes import scene

DTYPES = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64"}
ANGLES = np.linspace(0, 3, 7, dtype=np.float32)
CTC = {"logits": np.zeros((2, 7, 5), np.float32), "labels": np.ones((2, 3), np.int32)}
CONV = {"x": np.ones((1, 4, 7, 6)), "w": np.ones((5, 4, 3, 2))}


def shape_only(value):
    if isinstance(value, np.ndarray):
        return {"dtype": DTYPES[value.dtype.name], "shape": list(value.shape)}
    return value


def plan(connection, method, parameters):
    described = {name: shape_only(value) for name, value in parameters.items()}
    return connection.call("plan", {"method": method, "parameters": described})


def test_info_describes_every_operator(cpu_connection):
    info = cpu_connection.call("info").unwrap()
    assert list(info["operators"]) == info["methods"][: info["methods"].index("info")]
    nms, conv = (
        {each.pop("name"): each for each in info["operators"][name]["parameters"]}
        for name in ("nms", "conv2d")
    )
    floats = ["f32", "f16", "bf16", "f64"]
    assert nms["boxes"] == {"kind": "tensor", "required": True, "dtypes": floats}
    assert nms["iou_threshold"] == {"kind": "float", "required": False, "min": 0, "max": 1}
    assert nms["score_threshold"] == {"kind": "float_or_tensor", "required": False, "dtypes": floats}
    assert nms["max_total"] == {"kind": "int", "required": False, "min": 0}
    assert nms["padded"] == {"kind": "bool", "required": False}
    assert nms["box_format"]["kind"] == "choice"
    assert "xyxy" in nms["box_format"]["choices"]
    assert conv["stride"] == {"kind": "int_pair", "required": False, "min": 1, "max": 10**8}
    assert info["operators"]["conv2d"]["results"] == ["y"]


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("nms", scene()),
        ("nms", scene() | {"padded": True, "max_total": 5, "return_boxes": True}),
        ("ctc_loss", CTC | {"grad": False}),
        ("ctc_loss", CTC | {"grad": True}),
        ("radon", {"image": np.ones((2, 6, 5), np.float32), "angles": ANGLES}),
        ("conv2d", CONV | {"stride": [2, 1]}),
    ],
)
def test_plan_gives_the_results_of_the_call(cpu_connection, method, parameters):
    planned = plan(cpu_connection, method, parameters).unwrap()["results"]
    results = cpu_connection.call(method, parameters).unwrap()
    assert list(planned) == list(results)
    for name, result in results.items():
        found, rows = shape_only(result), planned[name]["shape"][0]
        if planned[name].pop("ragged"):
            assert found["shape"][0] <= rows
            found["shape"][0] = rows
        assert planned[name] == found
    assert cpu_connection.call("plan", {"method": method, "parameters": parameters}).code == "ok"


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("nms", {}),
        ("nms", scene() | {"iou_threshold": 2}),
        ("nms", scene() | {"iou": 0.5}),
        ("nms", scene() | {"timeout_ms": -1}),
        ("ctc_loss", CTC | {"labels": np.ones((2, 3), np.float32)}),
        ("conv2d", CONV | {"groups": 3}),
    ],
)
def test_plan_gives_the_error_of_the_call(cpu_connection, method, parameters):
    planned, called = plan(cpu_connection, method, parameters), cpu_connection.call(method, parameters)
    assert (planned.code, planned.message) == ("bad_argument", called.message)


def test_plan_runs_nothing_and_is_not_bound_by_the_size_of_a_reply(cpu_connection):
    before = cpu_connection.stats()["cpu_requests"]
    x = {"dtype": "f64", "shape": [512, 4, 1002, 1001]}
    planned = plan(cpu_connection, "conv2d", CONV | {"x": x}).unwrap()["results"]
    assert planned == {"y": {"dtype": "f64", "shape": [512, 5, 1000, 1000], "ragged": False}}
    assert cpu_connection.stats()["cpu_requests"] == before


def test_plan_checks_out(cpu_connection):
    y = {"dtype": "f64", "shape": [1, 5, 5, 5]}
    assert plan(cpu_connection, "conv2d", CONV | {"out": {"y": y}}).code == "ok"
    reply = plan(cpu_connection, "conv2d", CONV | {"out": {"y": y | {"dtype": "f32"}}})
    assert reply.message == "out.y.dtype: found f32, expected f64"


@pytest.mark.parametrize(
    ("query", "start"),
    [
        ({}, "method: missing"),
        ({"method": "info"}, 'method: found the string "info"'),
        ({"method": "nms", "parameters": []}, "parameters: found an array"),
        ({"method": "nms", "params": {}}, "plan: unknown key"),
    ],
)
def test_a_malformed_plan_is_refused(cpu_connection, query, start):
    reply = cpu_connection.call("plan", query)
    assert reply.code == "bad_argument"
    assert reply.message.startswith(start)


def test_a_tensor_that_stands_for_a_number_needs_its_data(cpu_connection):
    reply = plan(cpu_connection, "conv2d", CONV | {"groups": np.ones(1, np.int32)})
    assert reply.message.startswith("groups: found a tensor without data")
