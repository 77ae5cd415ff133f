"""kiln call on the losses and on alignment."""

import numpy as np
import pytest

from tests.client.cli.scripted_daemon import recording, scripted_daemon
from tests.support import loss_reference

RANDOM = np.random.default_rng(0)
ITEMS, FRAMES, NODES, SYMBOLS = 2, 7, 4, 5
RAGGED = {
    "labels": np.array([[1, 3, 3], [2, 0, -1]]),
    "input_lengths": np.array([FRAMES, 4], np.int32),
    "label_lengths": np.array([3, 2], np.uint8),
    "blank": -1,
}
SCALES = {"grad_scale": np.array([0.1, 2])}


def values(*middle):
    return RANDOM.standard_normal((ITEMS, *middle, SYMBOLS), np.float32)


STARTS = np.array([[0, 0, 1, 1, 1, 2, 2], [0, 0, 1, 1, 1, 1, 1]], np.int32)
REQUESTS = {
    "ctc": ("ctc_loss", {"logits": values(FRAMES), "zero_infinity": True} | SCALES),
    "loss only": ("ctc_loss", {"logits": values(FRAMES).astype(np.float16), "grad": False}),
    "align": ("ctc_align", {"logits": np.asfortranarray(values(FRAMES))}),
    "rnnt": ("rnnt_loss", {"logits": values(FRAMES, NODES), "fastemit": 0.01, "clamp": 0.5} | SCALES),
    "pruned": ("rnnt_loss", {"logits": values(FRAMES, 2).astype(np.float64), "starts": STARTS}),
    "simple": ("rnnt_simple_loss", {"am": values(FRAMES), "lm": values(NODES), "prune_width": 2}),
}


def words_of(kiln, request):
    return [
        f"{name}={kiln.file(value) if isinstance(value, np.ndarray) else value}"
        for name, value in request.items()
    ]


@pytest.mark.parametrize("transport", ["inline", "region"])
@pytest.mark.parametrize("case", REQUESTS)
def test_results_go_from_files_to_files(kiln, case, transport):
    method, request = REQUESTS[case]
    kiln.run("call", method, *words_of(kiln, request | RAGGED), "--transport", transport, "--save", "out")
    saved, expected = kiln.saved("out"), getattr(loss_reference, method)(**request, **RAGGED)
    assert saved.keys() == expected.keys()
    for name, result in saved.items():
        assert result.shape == expected[name].shape
        np.testing.assert_allclose(result, expected[name], rtol=1e-5, atol=1e-5, equal_nan=False)


def test_lists_need_no_types(kiln):
    printed = kiln.json("call", "ctc_loss", "logits=[[[0, 0]]]", "labels=[[1]]", "grad_scale=[3]")
    assert printed == {"loss": [pytest.approx(np.log(2))], "grad": [[pytest.approx([1.5, -1.5])]]}


def test_a_bad_label_is_named(kiln):
    assert "labels" in kiln.refusal("call", "ctc_loss", "logits=[[[0, 0]]]", "labels=[[2]]")


@pytest.mark.parametrize("stored", ["<f2", "<f4", ">f8", "<i8"])
def test_tensors_are_converted_to_the_types_that_the_losses_take(kiln, cpu_connection, stored):
    numbers = np.array([3, -2], stored)
    request = {"logits": numbers.astype(np.int16), "labels": numbers.astype(float), "grad_scale": numbers}
    seen = {}
    with scripted_daemon(recording(cpu_connection.call("info").unwrap(), seen)) as path:
        kiln.run("call", "rnnt_loss", *words_of(kiln, request), "--socket", path)
    scale_type = "<f8" if stored in ("<f2", ">f8") else "<f4"
    assert [seen[name]["dtype"] for name in request] == [
        "f32",
        "i64",
        {"<f4": "f32", "<f8": "f64"}[scale_type],
    ]
    assert seen["grad_scale"]["data"] == numbers.astype(scale_type).tobytes()
