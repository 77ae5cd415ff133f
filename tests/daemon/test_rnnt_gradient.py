"""A transducer's gradient in a second call, from the factors that the loss gave."""

import re

import numpy as np
import pytest

from tests.support.errors import KilnError
from tests.support.loss_batches import concatenated, full_batch, typed, with_lengths
from tests.support.loss_compare import assert_right
from tests.support.tensors import VALUE_TYPES
from tests.support.transports import each_transport

pytestmark = each_transport

SHARED = ("logits", "labels", "input_lengths", "label_lengths", "starts", "clamp", "grad_scale", "reduction")
FRAMES, LABELS = [9, 7, 3, 0], [4, 0, 4, 0]


def ragged(kind="rnnt", classes=7):
    return with_lengths(full_batch(kind, batch=4, classes=classes), FRAMES, LABELS)


def second_request(connection, call):
    first = connection.call(call.method, call.request | {"grad": False, "return_factors": True}).unwrap()
    return first["loss"], {name: call.request[name] for name in SHARED if name in call.request} | {
        "factors": first["factors"]
    }


def check_two_calls(connection, call):
    loss, request = second_request(connection, call)
    assert_right({"loss": loss, **connection.call("rnnt_gradient", request).unwrap()}, call)


@pytest.mark.parametrize("dtype", VALUE_TYPES)
@pytest.mark.parametrize("classes", [7, 301])
@pytest.mark.parametrize("kind", ["rnnt", "pruned", "tdt"])
def test_two_calls_equal_the_reference(connection, kind, classes, dtype):
    check_two_calls(connection, typed(ragged(kind, classes), dtype))


@pytest.mark.parametrize(
    "options",
    [
        {"topology": "constrained", "delay_penalty": 0.3},
        {"topology": "modified", "fastemit": 0.2},
        {"clamp": 0.05, "grad_scale": np.float32([3, -2, 1, 5])},
        {"reduction": "mean", "zero_infinity": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_with_options(connection, options):
    check_two_calls(connection, ragged() | options)


def test_log_probabilities_may_be_too_large_for_an_exponential(connection):
    call = ragged()
    check_two_calls(
        connection, call | {"logits": call.request["logits"] + np.float32(100), "normalized": True}
    )


def test_concatenated_labels(connection):
    check_two_calls(connection, concatenated(ragged()))


def test_tdt_with_options(connection):
    options = {"sigma": 0.05, "clamp": 0.05, "fastemit": 0.2, "grad_scale": np.float32([3, -2, 1, 5])}
    check_two_calls(connection, ragged("tdt") | options)


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
def test_several_blocks_each_way(connection, kind):
    check_two_calls(
        connection, with_lengths(full_batch(kind, batch=2, frames=40, labels=35), [40, 19], [35, 33])
    )


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
def test_a_nan_spoils_only_its_item(connection, kind):
    call = ragged(kind)
    call.request["logits"][1, 2, 0, 3] = np.nan
    check_two_calls(connection, call)


def test_a_scale_brings_small_entries_into_f16(connection):
    call = typed(ragged(classes=301), "f16") | {"grad_scale": np.float32([4096])}
    check_two_calls(connection, call)


def test_the_factors_are_the_same_beside_a_gradient(connection):
    call = ragged()
    both = connection.call("rnnt_loss", call.request | {"return_factors": True}).unwrap()
    np.testing.assert_array_equal(both.pop("factors"), second_request(connection, call)[1]["factors"])
    assert_right(both, call)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "factors",
            lambda factors: factors[:, :-1],
            "factors: found the shape [4, 8, 5, 4], expected 4 values",
        ),
        (
            "factors",
            lambda factors: factors[..., :3],
            "factors: found the shape [4, 9, 5, 3], expected 4 values",
        ),
        (
            "factors",
            lambda factors: np.tile(factors, 3),
            "logits: found the shape [4, 9, 5, 7], expected at least",
        ),
        ("factors", np.float64, "factors.dtype: found f64 beside logits of f32"),
        ("labels", np.zeros_like, "labels[0, 0]: found 0"),
    ],
)
def test_refusals(connection, name, change, message):
    _, request = second_request(connection, ragged())
    with pytest.raises(KilnError, match=re.escape(message)):
        connection.call("rnnt_gradient", request | {name: change(request[name])}).unwrap()
