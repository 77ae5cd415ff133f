"""kiln's convolutions agree with PyTorch's in float64, on seeded random shapes."""

import numpy as np
import pytest

from tests.support.imaging_calls import CONV_METHODS, conv_question, random_conv_shape
from tests.support.settings import FULL
from tests.support.tensors import VALUE_TYPES

torch = pytest.importorskip("torch")


def conv2d(x, w, bias, **settings):
    return {"y": torch.conv2d(*map(torch.tensor, (x, w, bias)), **settings).numpy()}


def conv2d_backward(x, w, dy, **settings):
    leaves = [torch.tensor(each, requires_grad=True) for each in (x, w, np.zeros(len(w)))]
    gradients = torch.autograd.grad(torch.conv2d(*leaves, **settings), leaves, torch.tensor(dy))
    return {name: each.numpy() for name, each in zip(("dx", "dw", "db"), gradients, strict=True)}


TORCH = {"conv2d": conv2d, "conv2d_backward": conv2d_backward}


@pytest.mark.parametrize("types", [*VALUE_TYPES, "mixed"])
@pytest.mark.parametrize("method", CONV_METHODS)
def test_random_shapes(connection, method, types):
    first = 1000 * [*VALUE_TYPES, "mixed"].index(types)
    for seed in range(first, first + (60 if FULL else 12)):
        dtypes = np.random.default_rng(seed).choice(VALUE_TYPES, 3) if types == "mixed" else [types] * 3
        shape = random_conv_shape(seed, *((80, 12) if seed % 3 == 0 else (12, 40)))
        question = conv_question(method, dtypes=dtypes, references=TORCH, **shape)
        question.assert_right(question.ask(connection))


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize(
    ("x", "w", "stride"),
    [
        pytest.param((8, 16, 32, 32), (16, 16, 3, 3), 1, id="cifar"),
        pytest.param((2, 3, 64, 64), (64, 3, 7, 7), 2, id="stem"),
        pytest.param((2, 256, 7, 7), (256, 256, 3, 3), 1, id="body"),
    ],
)
def test_layers_of_real_networks(connection, x, w, stride, dtype):
    for method in CONV_METHODS:
        question = conv_question(method, x, w, [dtype] * 3, TORCH, stride=stride, padding=w[2] // 2)
        question.assert_right(question.ask(connection))
