"""Wide convolutions on a GPU, which cuDNN runs or kiln's own tensor-core kernels do, and TF32."""

import pytest
import torch
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

import kiln
import kiln.torch

FORMATS = [torch.contiguous_format, torch.channels_last]
each_library = pytest.mark.parametrize("cudnn", [True, False], ids=["cudnn", "own"])


@pytest.fixture(autouse=True)
def on_gpu(real_gpu):
    torch.manual_seed(0)
    with kiln.embedded() as client:
        kiln.use(client)
        yield
        kiln.use(None)


def layer(dtype, memory_format=torch.channels_last, kernel=3, stride=1):
    x, w = torch.randn(4, 64, 13, 11), torch.randn(96, 64, kernel, kernel)
    dy = torch.randn_like(functional.conv2d(x, w, None, stride, kernel // 2))
    x, w, dy = (each.to("cuda", dtype, memory_format=memory_format) for each in (x, w, dy))
    return [x, w, torch.randn(96).to("cuda", dtype)], dy


def step(conv, tensors, dy, stride=1):
    leaves = [each.detach().requires_grad_() for each in tensors]
    y = conv(*leaves[:2], *leaves[2:] or [None], stride, tensors[1].shape[2] // 2)
    return y.detach(), *torch.autograd.grad(y, leaves, dy)


def exact_step(tensors, dy, stride=1):
    return step(functional.conv2d, [each.cpu().double() for each in tensors], dy.cpu().double(), stride)


def error(found, exact):
    return float((found.cpu().double() - exact).norm() / exact.norm())


@each_library
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2)])
@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_half_result_is_rounded_once_and_repeats(dtype, memory_format, kernel, stride, has_bias, cudnn):
    tensors, dy = layer(dtype, memory_format, kernel, stride)
    tensors = tensors[: 2 + has_bias]
    with torch.backends.cudnn.flags(enabled=cudnn):
        found, again = (step(kiln.torch.conv2d, tensors, dy, stride) for _ in range(2))
    for ours, repeated, exact in zip(found, again, exact_step(tensors, dy, stride), strict=True):
        assert error(ours, exact) <= 1.02 * error(exact.to(dtype), exact)
        assert torch.equal(ours, repeated)


@each_library
@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
@pytest.mark.parametrize(("tf32", "least", "most"), [(True, 1e-4, 2**-11), (False, 0, 1e-6)])
def test_tf32_follows_pytorchs_setting(tf32, least, most, memory_format, cudnn):
    tensors, dy = layer(torch.float32, memory_format)
    with torch.backends.cudnn.flags(enabled=cudnn, allow_tf32=tf32):
        found = step(kiln.torch.conv2d, tensors, dy)
    errors = [error(*pair) for pair in zip(found, exact_step(tensors, dy), strict=True)]
    # kiln rounds the operands to TF32. cuDNN may cut them, which errs by a whole step and not by half of one.
    assert least <= min(errors[:3]) and max(errors) <= (2 * most if tf32 and cudnn else most)


def test_a_client_has_no_tf32_unless_it_asks():
    tensors, dy = layer(torch.float32)
    assert error(kiln.default_client().conv2d(*tensors, padding=1), exact_step(tensors, dy)[0]) <= 1e-6


@each_library
def test_cudnn_runs_only_where_it_is_allowed(cudnn):
    (x, w, _), dy = layer(torch.float16)
    with torch.backends.cudnn.flags(enabled=cudnn), profile(activities=[ProfilerActivity.CUDA]) as trace:
        step(kiln.torch.conv2d, [x, w], dy)
        torch.cuda.synchronize()
    assert any("pack_tensors" in event.key for event in trace.key_averages()) != cudnn


@each_library
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("spoilt", ["x", "w", "dy"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_an_inf_reaches_only_the_sums_that_it_is_a_term_of(dtype, spoilt, stride, cudnn):
    tensors, dy = layer(dtype, stride=stride)
    {"x": tensors[0], "w": tensors[1], "dy": dy}[spoilt][1, 2, 0, 0] = torch.inf
    with torch.backends.cudnn.flags(enabled=cudnn, allow_tf32=True):
        found = step(kiln.torch.conv2d, tensors, dy, stride)
    for ours, exact in zip(found, exact_step(tensors, dy, stride), strict=True):
        assert torch.equal(ours.isnan().cpu(), exact.isnan())
        assert torch.equal(ours.isinf().cpu(), exact.isinf())


def test_tensors_that_cudnn_cannot_take_go_to_kilns_kernels():
    (x, w, bias), dy = layer(torch.float16, torch.contiguous_format)
    unaligned = torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)
    found = step(kiln.torch.conv2d, [unaligned, w, bias], dy)
    assert max(map(error, found, exact_step([x, w, bias], dy))) <= 2**-11


def test_a_new_shape_can_be_captured_in_a_graph():
    client, graph = kiln.default_client(), torch.cuda.CUDAGraph()
    (x, w, _), dy = layer(torch.bfloat16, kernel=5)
    client.conv2d(x[:, :1], w[:, :1], padding=2)
    with torch.cuda.graph(graph):
        found = client.conv2d_backward(x, w, dy, padding=2, db=False)
    dy.normal_()
    graph.replay()
    assert max(map(error, (found.dx, found.dw), exact_step([x, w], dy)[1:])) <= 2**-8
    assert found.db is None


@each_library
@pytest.mark.parametrize("memory_format", FORMATS, ids=str)
def test_a_pointwise_layer_has_its_bias_and_keeps_an_inf_to_its_channel(memory_format, cudnn):
    tensors, dy = layer(torch.float32, memory_format, kernel=1)
    tensors[2] *= 100
    tensors[1][1, 2] = torch.inf
    with torch.backends.cudnn.flags(enabled=cudnn, allow_tf32=True):
        found = step(kiln.torch.conv2d, tensors, dy)
    for ours, exact in zip(found, exact_step(tensors, dy), strict=True):
        assert torch.equal(ours.isinf().cpu(), exact.isinf()) and not ours.isnan().any()
        assert error(ours.nan_to_num(0, 0, 0), exact.nan_to_num(0, 0, 0)) <= 2**-10
