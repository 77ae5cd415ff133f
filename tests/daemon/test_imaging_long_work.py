"""A long Radon transform or convolution can be stopped, and holds nobody up."""

import numpy as np
import pytest

from tests.support.imaging_calls import CONV_METHODS, RADON_METHODS, small_question
from tests.support.radon_reference import Geometry
from tests.support.settings import PATIENCE_S

each_method = pytest.mark.parametrize("method", [*RADON_METHODS, *CONV_METHODS])


def ones(*shape):
    return np.broadcast_to(np.ones(1, np.float32), shape)


def long_request(method):
    """In a few bytes, minutes of work for a CPU and tenths of a second for a GPU."""
    if method in RADON_METHODS:
        geometry = Geometry(1 << 15, 64, np.broadcast_to(np.zeros(1), 1 << 16), 64)
        request = geometry.request(method, ones(4, *geometry.input_shape(method)))
    else:
        request = {"x": ones(32, 32, 128, 128), "w": ones(32, 32, 65, 65), "padding": 32}
        request |= {"dy": request["x"]} if method == "conv2d_backward" else {}
    # So that a test that fails before it cancels this does not hold the daemon up for good.
    return request | {"timeout_ms": int(PATIENCE_S * 1000 / 2)}


@each_method
def test_others_are_answered_until_it_is_cancelled(at_speed, connection, backend, method):
    question = small_question(method)
    running = connection.submit(method, long_request(method))
    connection.call("info").unwrap()
    # A GPU could finish it meanwhile.
    if backend == "cpu":
        question.assert_right(question.ask(connection))
    connection.call("cancel", {"id": running}).unwrap()
    assert connection.answered(running)
    assert connection.wait(running).code == "cancelled"
    question.assert_right(question.ask(connection))


@each_method
def test_a_deadline_ends_it(at_speed, connection, method):
    assert connection.call(method, long_request(method) | {"timeout_ms": 20}).code == "deadline"
    question = small_question(method)
    question.assert_right(question.ask(connection))


@each_method
def test_cancelling_some_of_a_queue_spares_the_rest(connection, method):
    question = small_question(method)
    ids = connection.submit_all(method, [question.request] * 6)
    for cancel in connection.submit_all("cancel", [{"id": request_id} for request_id in ids[::2]]):
        connection.wait(cancel).unwrap()
    for request_id in ids:
        reply = connection.wait(request_id)
        if reply.code != "cancelled" or request_id not in ids[::2]:
            question.assert_right(reply.unwrap())
