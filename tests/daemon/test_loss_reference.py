"""The reference that the losses are held to equals a sum over every path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import loss_reference as reference
from tests.support.loss_enumeration import ctc_paths, loss_and_gradient, path_weights, rnnt_paths

CLASSES = 3
TRANSCRIPTS = [(1, [], 0), (3, [], 0), (1, [2], 0), (4, [1, 2], 0), (4, [1, 1], 0), (5, [0, 0, 1], 2)]

each_transcript = pytest.mark.parametrize(("frames", "labels", "blank"), TRANSCRIPTS)
either_input = pytest.mark.parametrize("normalized", [False, True])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def one_item(labels):
    return np.array([labels], np.int32)


def assert_equals(result, loss, **gradients):
    assert_allclose(result["loss"], [loss], rtol=1e-12)
    for name, gradient in gradients.items():
        assert_allclose(result[name][0], gradient, atol=1e-12)


@either_input
@each_transcript
def test_ctc(frames, labels, blank, normalized):
    logits = normal(frames, CLASSES)
    loss, grad = loss_and_gradient(logits, ctc_paths(frames, CLASSES, labels, blank), normalized)
    result = reference.ctc_loss(logits[None], one_item(labels), blank=blank, normalized=normalized)
    assert_equals(result, loss, grad=grad)


@either_input
@each_transcript
def test_rnnt(frames, labels, blank, normalized):
    logits = normal(frames, len(labels) + 1, CLASSES)
    loss, grad = loss_and_gradient(logits, rnnt_paths(frames, labels, blank), normalized)
    result = reference.rnnt_loss(logits[None], one_item(labels), blank=blank, normalized=normalized)
    assert_equals(result, loss, grad=grad)


@each_transcript
def test_simple_rnnt(frames, labels, blank):
    am, lm = normal(frames, CLASSES), normal(len(labels) + 1, CLASSES)
    loss, grad = loss_and_gradient(am[:, None] + lm, rnnt_paths(frames, labels, blank), False)
    result = reference.rnnt_simple_loss(am[None], lm[None], one_item(labels), blank=blank)
    assert_equals(result, loss, am_grad=grad.sum(axis=1), lm_grad=grad.sum(axis=0))


@pytest.mark.parametrize("starts", [[0, 0, 1, 1], [0, 1, 0, 2], [0, 2, 3, 3]])
def test_pruned_rnnt(starts):
    labels, width = [1, 2, 2], 3
    logits = normal(len(starts), width, CLASSES)
    moved = [[(t, u - starts[t], v) for t, u, v in path] for path in rnnt_paths(len(starts), labels, 0)]
    inside = [path for path in moved if all(0 <= row < width for _, row, _ in path)]
    loss, grad = loss_and_gradient(logits, inside, False)
    result = reference.rnnt_loss(logits[None], one_item(labels), starts=one_item(starts))
    assert_equals(result, loss, grad=grad)


@either_input
@each_transcript
def test_ctc_align(frames, labels, blank, normalized):
    logits, paths = normal(frames, CLASSES), ctc_paths(frames, CLASSES, labels, blank)
    weights = path_weights(logits, paths, normalized)
    result = reference.ctc_align(logits[None], one_item(labels), blank=blank, normalized=normalized)
    assert list(enumerate(result["path"][0])) == paths[weights.argmax()]
    assert_allclose(result["score"], [np.log(weights.max())], rtol=1e-12)
