"""conv2d and Conv2d against PyTorch's in float64."""

import pickle
import random
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional

import kiln.torch

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

# Of the largest value: float32 sums, or one rounding to a half type.
TOLERANCES = {torch.float64: 2e-6, torch.float32: 2e-6, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def step(function, tensors, *settings):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    y = function(*leaves, *settings)
    dy = (torch.arange(y.numel()) % 7 - 2).view(y.shape).to(y)
    return y, *torch.autograd.grad(y, leaves, dy)


def assert_matches_pytorch(device, dtype, x_shape, w_shape, *settings):
    tensors = [torch.randn(shape).to(device, dtype) for shape in (x_shape, w_shape, w_shape[:1])]
    expected = step(functional.conv2d, [tensor.cpu().double() for tensor in tensors], *settings)
    for ours, theirs in zip(step(kiln.torch.conv2d, tensors, *settings), expected, strict=True):
        assert (ours.dtype, ours.device.type) == (dtype, device)
        tolerance = TOLERANCES[dtype] * max(theirs.abs().flatten().tolist(), default=0)
        torch.testing.assert_close(ours.cpu().double(), theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_random_shapes(device, dtype):
    draw = random.Random(str(dtype)).randint
    for _ in range(8):
        groups = draw(1, 3)
        taps, stride, dilation, padding = ([draw(low, 3), draw(low, 3)] for low in (1, 1, 1, 0))
        w_shape = groups * draw(1, 9), draw(1, 9), *taps
        x_shape = draw(1, 3), groups * w_shape[1], draw(7, 30), draw(7, 30)
        assert_matches_pytorch(device, dtype, x_shape, w_shape, stride, padding, dilation, groups)


@pytest.mark.parametrize(
    ("x_shape", "taps", "settings"),
    [
        ((2, 3, 7, 8), (3, 5), (1, "same")),
        ((2, 3, 7, 8), (2, 4), (1, "same", (3, 2))),
        ((3, 7, 8), (3, 2), (1, "same")),
        ((3, 7, 8), (3, 2), ((2,), "valid")),
        ((0, 3, 7, 8), (3, 3), ()),
    ],
)
def test_named_padding_and_unbatched_or_empty_input(device, x_shape, taps, settings):
    assert_matches_pytorch(device, torch.float32, x_shape, (4, 3, *taps), *settings)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize(
    ("filters", "first", "pitch"),
    [(40, 0, 40), (40, 2, 44), (40, 1, 42), (40, 0, 41), (39, 0, 40), (6, 0, 8)],
)
def test_a_channels_last_result_among_other_channels(device, dtype, taps, filters, first, pitch):
    """Two halves are stored at once only where they share a word."""
    x = torch.randn(2, 32, 6, 7).to(device, dtype, memory_format=torch.channels_last)
    w = torch.randn(filters, 32, taps, taps).to(device, dtype)
    expected = functional.conv2d(x.cpu().double(), w.cpu().double())
    whole = x.new_zeros(2, *expected.shape[2:], pitch).permute(0, 3, 1, 2)
    y = whole[:, first : first + filters]
    kiln.default_client().conv2d(x, w, cudnn=False, out={"y": y})
    tolerance = TOLERANCES[dtype] * float(expected.abs().max())
    torch.testing.assert_close(y.cpu().double(), expected, rtol=0, atol=tolerance)
    assert whole.count_nonzero() == y.count_nonzero()


@pytest.mark.parametrize("kind", ["negated", "zeros"])
def test_a_tensor_whose_memory_lacks_its_values(device, kind):
    values, w = torch.randn(2, 2, 4, 4, device=device), torch.randn(3, 2, 2, 2, device=device)
    x = (
        torch._neg_view(values)
        if kind == "negated"
        else torch._efficientzerotensor(values.shape, device=device)
    )
    expected = functional.conv2d((-values if kind == "negated" else 0 * values).double(), w.double())
    for first in (0, 1, 0):  # a process's first call converts its tensors whatever they are
        torch.testing.assert_close(kiln.torch.conv2d(x[first:], w), expected[first:].float())


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("name", ["x", "y"])
def test_a_tensor_whose_storage_was_freed(device, name, first):
    tensors = {each: torch.ones(2, 1, 3, 3, device=device)[first:] for each in "xy"}
    convolve = partial(kiln.default_client().conv2d, tensors["x"], torch.ones(1, 1, 1, 1, device=device))
    kiln.torch.conv2d(*torch.ones(2, 1, 1, 1, 1, device=device))
    tensors[name].untyped_storage().resize_(0)
    with pytest.raises(kiln.BadArgument, match=f"{name}: found a tensor whose storage was freed"):
        convolve(out={"y": tensors["y"]} if name == "y" else None)


def test_gradcheck(device):
    shapes = (1, 2, 4, 3), (2, 1, 2, 2), (2,)
    leaves = [torch.randn(shape).to(device, torch.float64).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(kiln.torch.conv2d, (*leaves, 2, 1, 1, 2), check_batched_grad=True)


@pytest.mark.parametrize("needed", ["x", "w", "b", "xb", "wb", "xwb"])
def test_only_the_needed_gradients_are_computed(device, requests, needed):
    shapes = {"x": (2, 3, 5, 5), "w": (4, 3, 3, 3), "b": (4,)}
    tensors = {
        name: torch.randint(4, shape).double().requires_grad_(name in needed)
        for name, shape in shapes.items()
    }
    leaves = [tensors[name] for name in needed]
    found = torch.autograd.grad(kiln.torch.conv2d(*(t.to(device) for t in tensors.values())).sum(), leaves)
    torch.testing.assert_close(found, torch.autograd.grad(functional.conv2d(*tensors.values()).sum(), leaves))
    asked = [(request["dx"], request["dw"]) for request in requests[1:]]
    assert asked == ([] if needed == "b" else [("x" in needed, "w" in needed)])


@pytest.mark.parametrize(
    "options", [{"bias": False, "stride": 2}, {"padding": "same", "padding_mode": "reflect", "groups": 2}]
)
def test_the_module_loads_pytorchs_state(device, requests, options):
    theirs, ours = torch.nn.Conv2d(4, 6, (2, 3), **options), kiln.torch.Conv2d(4, 6, (2, 3), **options)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 4, 7, 6).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(ours.to(device)(x.to(device)).cpu(), theirs.double()(x.double()).float())
    assert len(requests) == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_and_an_activation_in_place(device, dtype):
    layer, x = kiln.torch.Conv2d(2, 3, 3).to(device), torch.randn(2, 2, 60, 60, device=device)
    with torch.autocast(device, dtype):
        y = layer(x).relu_()
    y.sum().backward()
    assert (y.dtype, layer.weight.grad.dtype) == (dtype, torch.float32)
    assert torch.equal(y, layer.to(dtype)(x.to(dtype)).relu())


def test_a_half_gradient_overflows_to_inf_for_grad_scaler(device):
    layer = kiln.torch.Conv2d(1, 1, 1).to(device)
    with torch.autocast(device, torch.float16):
        y = layer(torch.ones(1, 1, 4, 4, device=device))
    y.backward(torch.full_like(y, 2.0**15))
    assert layer.weight.grad.isinf().all()


def test_refusals(device):
    x, w = torch.ones(1, 2, 4, 4, device=device, requires_grad=True), torch.ones(2, 2, 3, 3, device=device)
    for error, message, arguments in [
        (ValueError, "found input", (x[0, 0], w)),
        (TypeError, "input: ", (x.long(), w.long())),
        (TypeError, "weight: ", (x, w.half())),
        (ValueError, "bias: ", (x, w, torch.ones(2, device="meta"))),
        (ValueError, "stride: ", (x, w, None, (1, 1, 1))),
        (ValueError, "stride: ", (x, w, None, 2, "same")),
        (ValueError, "padding: ", (x, w, None, 1, "full")),
        (kiln.BadArgument, "w: found a kernel that spans", (x, w, None, 1, 0, 2)),
    ]:
        with pytest.raises(error, match=message):
            kiln.torch.conv2d(*arguments)


@pytest.mark.parametrize("wanted", ["x w b", "x", "w", "w b"])
@pytest.mark.parametrize("options", [{}, {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 2}])
def test_second_derivatives(device, wanted, options):
    shapes = {"x": (2, 2, 5, 4), "w": (4, 2 // options.get("groups", 1), 3, 2), "b": (4,)}
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=name in wanted)
        for name, shape in shapes.items()
    ]
    assert torch.autograd.gradgradcheck(
        lambda *each: kiln.torch.conv2d(*each, **options), inputs, fast_mode=True
    )


@pytest.mark.parametrize("last", ["x", "w", "x w", ""])
@pytest.mark.parametrize(("channels", "side"), [(3, 3), (3, 1), (1, 3), (3, 40)])
def test_the_memory_format_is_pytorch_s(device, last, channels, side):
    def results(function):
        y = function(x, w, padding=1)
        return y, *torch.autograd.grad(y, (x, w), torch.ones_like(y))

    def made(name, *shape):
        memory_format = torch.channels_last if name in last else torch.contiguous_format
        return torch.randn(shape, device=device).to(memory_format=memory_format).requires_grad_()

    x, w = made("x", 2, channels, 42, 41), made("w", 4, channels, side, side)
    for ours, theirs in zip(results(kiln.torch.conv2d), results(torch.nn.functional.conv2d), strict=True):
        assert (ours - theirs).norm() <= 2e-3 * theirs.norm()  # PyTorch's may be in TF32
        for memory_format in (torch.channels_last, torch.contiguous_format):
            assert ours.is_contiguous(memory_format=memory_format) == theirs.is_contiguous(
                memory_format=memory_format
            )


@pytest.mark.parametrize("side", [6, 200])
def test_results_of_one_channel_keep_the_strides_of_channels_last(device, side):
    """`is_contiguous` ignores such an axis, but `cat` takes its own format from the strides."""
    x, w = (
        torch.empty(shape, device=device, memory_format=torch.channels_last).normal_().requires_grad_()
        for shape in ((2, 1, side, side), (1, 1, 3, 3))
    )
    y = kiln.torch.conv2d(x, w, padding=1)
    dx, dw = torch.autograd.grad(y, (x, w), torch.ones_like(y))
    assert y.stride() == dx.stride() == (side * side, 1, side, 1)
    assert dw.stride() == (9, 1, 3, 1)


@pytest.mark.parametrize("kind", ["meta", "fake"])
@pytest.mark.parametrize("padding", [1, "same"])
def test_tensors_without_values_need_no_daemon(kind, padding):
    def shapes(layer_type):
        with FakeTensorMode() if kind == "fake" else torch.device("meta"):
            layer, x = layer_type(4, 6, (3, 2), padding=padding, groups=2), torch.empty(2, 4, 7, 8)
            y = layer(x.requires_grad_())
            results = y, *torch.autograd.grad(y.sum(), (x, *layer.parameters()))
            for wrong in (torch.empty(2, 3, 7, 8), torch.empty(7, 8)):
                with pytest.raises(RuntimeError):
                    layer(wrong)
        return [(type(each), each.device, each.shape, each.dtype) for each in results]

    assert shapes(kiln.torch.Conv2d) == shapes(torch.nn.Conv2d)


def test_fake_tensors_outside_their_mode():
    x, w = map(FakeTensorMode().from_tensor, (torch.ones(1, 2, 5, 5), torch.ones(3, 2, 2, 2)))
    assert kiln.torch.conv2d(x, w, stride=2).shape == (1, 3, 2, 2)


@pytest.mark.parametrize("padding_mode", ["zeros", "reflect"])
def test_a_model_under_torch_fx(device, padding_mode):
    layer = kiln.torch.Conv2d(2, 3, 2, padding="same", padding_mode=padding_mode, device=device)
    model = torch.nn.Sequential(layer, torch.nn.ReLU())
    traced, x = torch.fx.symbolic_trace(model), torch.randn(2, 2, 5, 6, device=device)
    assert kiln.torch.conv2d in [node.target for node in traced.graph.nodes]
    for graph in (traced, pickle.loads(pickle.dumps(traced))):
        torch.testing.assert_close(graph(x), model(x))


@pytest.mark.parametrize("is_meta", [False, True])
def test_a_stride_of_0_is_named(device, is_meta):
    x = torch.ones(1, 1, 2, 2, device="meta" if is_meta else device)
    with pytest.raises(kiln.BadArgument, match=r"^stride: found \[0, 0\], expected"):
        kiln.torch.conv2d(x, x, stride=0)


def test_a_gradient_penalty_whose_second_derivative_meets_autograd_s_zeros(device):
    def penalty(function):
        y = function(x, w)
        (slope,) = torch.autograd.grad(y.abs().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, w), allow_unused=True, materialize_grads=True)

    shapes = (1, 2, 4, 5), (3, 2, 2, 2)
    x, w = (torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes)
    torch.testing.assert_close(penalty(kiln.torch.conv2d), penalty(torch.nn.functional.conv2d))
