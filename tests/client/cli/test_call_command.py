"""kiln call, info and stats."""

import numpy as np
import pytest

from tests.client.cli.scripted_daemon import scripted_daemon
from tests.support import reference
from tests.support.compare import assert_same
from tests.support.novel import novel_daemon
from tests.support.scenes import scene


def tensor(name, values, dtype):
    array = np.array(values, dtype)
    return {"dtype": name, "shape": list(array.shape), "data": array.tobytes()}


def test_tensors_come_from_files_and_go_to_them(kiln):
    request = scene() | {"return_boxes": True, "max_total": 9}
    request["boxes"] = request["boxes"].round()
    files = {
        "boxes": kiln.file(request["boxes"].astype(np.int16)),
        "scores": "@" + kiln.file(request["scores"]),
    }
    words = [f"{name}={value}" for name, value in (request | files).items()]
    printed = kiln.json("call", "nms", *words, "--save", "kept")
    assert_same(kiln.saved("kept"), reference.nms(request))
    assert printed["indices"] == "kept/indices.npy"


def test_text_gives_a_tensors_type_and_shape(kiln):
    output, _ = kiln.run("call", "nms", "boxes=[[0,0,1,1],[2,2,3,3]]", "scores=[1,2]", "iou_threshold=0")
    assert "indices  i32 [2]  [1, 0]\n" in output


def test_how_each_kind_of_value_is_sent(kiln):
    sent = {
        "a=true": True,
        "b=-3": -3,
        "c=1e-3": 0.001,
        "d=x=y": "x=y",
        "e:string=5": "5",
        "f=[[1, 2], [3, 4]]": tensor("i64", [[1, 2], [3, 4]], "<i8"),
        "g=[1, 2.5]": tensor("f64", [1, 2.5], "<f8"),
        "h:values=[1]": tensor("f64", [1], "<f8"),
        "i=" + kiln.file(np.array(1.5, ">f2")): tensor("f16", 1.5, "<f2"),
        "j=" + kiln.file(np.array([200], np.uint8)): tensor("i32", [200], "<i4"),
        "k:labels=" + kiln.file(np.array([-2.0])): tensor("i64", [-2], "<i8"),
    }
    seen = []
    with scripted_daemon(lambda *request: seen.append(request) or {}) as path:
        assert kiln.json("call", "future", *sent, "--socket", path) == {}
    assert seen == [("info", {}), ("future", {word[0]: value for word, value in sent.items()})]
    assert [type(value) for value in seen[1][1].values()] == [type(value) for value in sent.values()]


def test_any_result_is_valid_json(kiln):
    result = {
        "text": 'a"\\\n\N{GREEK SMALL LETTER MU}',
        "nested": [{"none": None, "yes": True}, -1, 0.1],
        "bin": b"\0\xff",
        "odd": tensor("f64", [np.nan, -np.inf, 1 / 3], "<f8"),
        "scalar": tensor("f16", 1.5, "<f2"),
    }
    with scripted_daemon(lambda *_: result) as path:
        printed = kiln.json("call", "future", "--socket", path)
    assert printed == result | {"bin": "00ff", "odd": ["NaN", "-Infinity", 1 / 3], "scalar": 1.5}


def test_tensors_go_inline_where_regions_are_unsupported(kiln):
    values = np.arange(50_000, dtype=np.float32)
    with scripted_daemon(lambda method, params: "unsupported" if method == "region.map" else params) as path:
        kiln.run("call", "echo", f"x={kiln.file(values)}", "--save=back", "--socket", path)
    assert_same(kiln.saved("back"), {"x": values})


def test_a_daemon_without_schemas_is_blamed_and_not_the_input(kiln):
    with scripted_daemon(lambda *_: {"operators": None}) as path:
        assert "kilnd is too old" in kiln.refusal("call", "nms", "boxes=[[0,0,1,1]]", "--socket", path)


def test_a_silent_daemon_is_given_up(kiln):
    with scripted_daemon(lambda *_: None) as path:
        assert "deadline" in kiln.refusal("info", "--timeout-ms=1", "--socket", path)


@pytest.mark.parametrize(
    ("words", "cause"), [(["frobnicate"], "unknown_method"), (["info", "colour=red"], "colour")]
)
def test_the_daemons_refusal_is_passed_on(kiln, words, cause):
    assert cause in kiln.refusal("call", *words)


def test_info(kiln, cpu_connection):
    info = cpu_connection.call("info").unwrap()
    lines = dict(line.split(maxsplit=1) for line in kiln.run("info")[0].splitlines())
    assert kiln.json("info") == info
    assert not any(name.startswith("operators") for name in lines)
    assert lines["methods"] == ", ".join(info["methods"])
    assert lines["limits.max_message_bytes"] == "268435456 (256 MiB)"


def test_stats(kiln, cpu_connection):
    before = cpu_connection.stats()
    assert kiln.json("stats")["requests"] > before["requests"]
    assert [line.split()[0] for line in kiln.run("stats")[0].splitlines()] == list(before)


def test_a_pair_gives_each_axis_its_own_value(kiln):
    words = ["x=[[[[1, 2], [3, 4], [5, 6]]]]", "w=[[[[2]]]]", "stride=2,1", "padding=0,1"]
    assert kiln.json("call", "conv2d", *words) == {"y": [[[[0, 2, 4, 0], [0, 10, 12, 0]]]]}
    assert "dilation" in kiln.refusal("call", "conv2d", *words, "dilation=1,1,1")


def test_an_operator_that_the_command_has_never_heard_of(kiln):
    words = [f"levels={kiln.file(np.int16([1, 2]))}", "shifts=[10.0]", "copies=1"]
    with novel_daemon("cpu") as daemon:
        words = ["call", "tabulate", *words, "--socket", daemon.path]
        assert kiln.json(*words, "with_last=true") == {"table": [[[11], [12]]], "last": [12]}
        np.save(kiln.folder / "last.npy", [0])
        assert "last.npy would pass for a result" in kiln.refusal(*words, "--save=.")
