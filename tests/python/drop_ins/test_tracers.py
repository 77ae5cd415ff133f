"""Every drop-in under every tracer and transform: right on input that was not traced, or refused."""

import io
import random
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._script import script  # torch.jit lacks these two in PyTorch 2.16
from torch.jit._trace import trace
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import kiln
import kiln.torch as K
from kiln.torch import nemo

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning",
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore:There is a performance drop",
)
ANGLES = [0.0, 0.7, 1.9]


def boxes(seed):
    return torch.rand(12, 4) * 4 + torch.tensor([0, 0, 6, 6]), torch.rand(12), torch.randint(2, (12,))


def speech(seed, *shape):
    """Each seed has other labels and lengths too."""
    lengths = torch.tensor([5, 4 + seed]), torch.tensor([2, 1 + seed])
    return torch.randn(*shape), torch.tensor([[1, 2], [2 - seed, 1 + seed]]), *lengths


def simple(logits, *batch):
    return K.rnnt_simple_loss(logits[:, :, 0], logits[:, 0], *batch, prune_width=2)[0]


def pruned(logits, *batch):
    am, lm = logits[:, :, 0], logits[:, 0]
    starts = K.rnnt_simple_loss(am, lm, *batch, prune_width=2)[1]
    joined = K.prune_joiner_inputs(am, lm, starts, 2)
    return K.rnnt_pruned_loss(joined[0] * joined[1], *batch, starts)


def yolo(head):
    images = K.yolo_detections(head, 2, objectness=True, extras=1)
    return images[0][1], images[1][1], images[0][3], images[1][0], images[1][4]


def ctc_of_loose_input(logits, targets, frames, labels):
    return K.ctc_loss_from_logits(logits, targets.float(), [frames[0], frames[1]], (labels[0], labels[1]))


# Each function, and what makes its input from a seed of 0 or 1. The first tensor holds floats.
FRAMES, ITEMS, NODES = (
    (lambda seed, s=shape: speech(seed, *s)) for shape in [(5, 2, 4), (2, 5, 4), (2, 5, 3, 4)]
)
DROP_INS = {
    "nms": (lambda b, s, _: K.nms(b, s, 0.4), boxes),
    "batched_nms": (lambda b, s, c: K.batched_nms(b, s, c, 0.4), boxes),
    "yolo": (yolo, lambda _: [torch.rand(2, 8, 100)]),
    "align": (lambda x, *batch: K.forced_align(x, *batch)[1], ITEMS),
    "ctc": (K.CTCLoss().forward, FRAMES),
    "ctc_from_logits": (ctc_of_loose_input, FRAMES),
    "rnnt": (K.RNNTLoss(reduction="none").forward, NODES),
    "simple": (simple, NODES),
    "pruned": (pruned, NODES),
    "conv": (partial(K.conv2d, padding=1), lambda _: map(torch.randn, [(1, 2, 4, 4), (3, 2, 2, 2), (3,)])),
    "radon": (lambda x: K.radon(x, ANGLES), lambda _: [torch.randn(1, 4, 4)]),
    "backproject": (lambda x: K.backproject(x, ANGLES, 4, 4), lambda _: [torch.randn(1, 3, 5)]),
    "fbp": (lambda x: K.fbp(x, ANGLES, 4, 4), lambda _: [torch.randn(1, 3, 5)]),
    "client": (lambda b, s, _: kiln.default_client().nms(b, s, 0.4).scores, boxes),
}
INDICES = {"nms", "batched_nms"}
NO_GRADIENT = INDICES | {"yolo", "align", "client"}
RADON = {"radon", "backproject", "fbp"}
EVERY = set(DROP_INS)


def module_of(function, count):
    """Tracers read the signature of `forward`."""
    forwards = {
        1: lambda _, a: function(a),
        3: lambda _, a, b, c: function(a, b, c),
        4: lambda _, a, b, c, d: function(a, b, c, d),
    }
    return type("Model", (torch.nn.Module,), {"forward": forwards[count]})()


def recorded(record):
    def run(function, example, new):
        return record(module_of(function, len(example)), example)(*new), function(*new)

    return run


def fx(**options):
    return recorded(lambda model, example: make_fx(model, **options)(*example))


def onnx(dynamo):
    def run(function, example, new):
        if dynamo:
            pytest.importorskip("onnxscript")
        model = module_of(function, len(example)).eval()
        torch.onnx.export(model, example, None if dynamo else io.BytesIO(), dynamo=dynamo)
        return (), ()

    return run


class Recorder(TorchDispatchMode):
    """A tracer of the test's own, which replays what it saw with other tensors in place of the inputs."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.steps.append((operation, arguments, options or {}, operation(*arguments, **options or {})))
        return self.steps[-1][-1]

    def replay(self, example, new, results):
        now = dict(zip(map(id, example), new, strict=True))
        renewed = partial(tree_map, lambda value: now.get(id(value), value))
        for operation, arguments, options, old in self.steps:
            found = operation(*renewed(arguments), **renewed(options))
            pairs = zip(tree_leaves(old), tree_leaves(found), strict=True)
            now.update((id(key), value) for key, value in pairs if isinstance(key, torch.Tensor))
        return renewed(results)


def dispatch_mode(function, example, new):
    with Recorder() as recorder:
        results = function(*example)
    return recorder.replay(example, new, results), function(*new)


def total(function):
    """One number, which weighs each entry of the first result differently."""

    def weighted(*inputs):
        first = tree_leaves(function(*inputs))[0].flatten().to(inputs[0].dtype)
        return (first * torch.ones_like(first).cumsum(0)).sum() + 0 * inputs[0].sum()

    return weighted


def gradient(function, first, *rest):
    leaf = first.detach().requires_grad_()
    return torch.autograd.grad(total(function)(leaf, *rest), leaf)[0]


def stacked(function, *inputs):
    return torch.stack([function(*each) for each in inputs])


def vmap(function, example, new):
    both = map(torch.stack, zip(example, new, strict=True))
    if function in (DROP_INS[name][0] for name in (*INDICES, "yolo")):  # the results need one length
        return torch.vmap(function)(*(part[None] for part in new)), function(*new)[None]
    return torch.vmap(function)(*both), stacked(function, example, new)


def func_grad(function, example, new):
    return torch.func.grad(total(function))(*new), gradient(function, *new)


def per_sample_grad(function, example, new):
    both = map(torch.stack, zip(example, new, strict=True))
    found = torch.vmap(torch.func.grad(total(function)))(*both)
    return found, stacked(partial(gradient, function), example, new)


def backward_of_vmap(function, example, new):
    both = map(torch.stack, zip(example, new, strict=True))
    found = gradient(lambda *parts: torch.vmap(total(function))(*parts).sum(), *both)
    return found, stacked(partial(gradient, function), example, new)


def func_jvp(function, example, new):
    found = torch.func.jvp(lambda first: total(function)(first, *new[1:]), new[:1], example[:1])[1]
    return found, (gradient(function, *new) * example[0]).sum()


def dual(function, example, new):
    with forward_ad.dual_level():
        result = total(function)(forward_ad.make_dual(new[0], example[0]), *new[1:])
        found = forward_ad.unpack_dual(result).tangent
    return found, (gradient(function, *new) * example[0]).sum()


def dual_into_a_graph(function, example, new):
    return dual(make_fx(module_of(function, len(example)))(*example), example, new)


def jvp_of_a_graph(function, example, new):
    return func_jvp(make_fx(module_of(function, len(example)))(*example), example, new)


def jvp_of_vmap(function, example, new):
    return func_jvp(lambda *parts: torch.vmap(function)(*(part[None] for part in parts)), example, new)


def graph_of_a_step(function, example, new):
    step = make_fx(lambda *inputs: gradient(function, *inputs), tracing_mode="real")(*example)
    return step(*new), gradient(function, *new)


def training_a_graph(function, example, new):
    """The example needs no gradient."""
    graph = make_fx(module_of(function, len(example)))(*example)
    return gradient(graph, *new), gradient(function, *new)


def graph_of_a_backward_pass(function, example, new):
    """The forward pass is eager."""
    leaf = new[0].detach().requires_grad_()
    value, one = total(function)(leaf, *new[1:]), leaf.new_ones(())
    graph = make_fx(lambda scale: torch.autograd.grad(value, leaf, scale, retain_graph=True)[0])(one)
    return graph(3 * one), 3 * gradient(function, *new)


TRACED = "is tracing or transforming"
TANGENT = "with a tangent"
FOR_CLIENT = {"client": TRACED}
IN_ONNX = dict.fromkeys(EVERY, "kiln[:.]") | FOR_CLIENT

# Each tracer, the drop-ins that it applies to, and the words of those that it refuses. The rest are right.
TRACERS = {
    "jit.trace": (
        recorded(partial(trace, check_trace=False)),
        EVERY,
        FOR_CLIENT | {"radon": "while PyTorch is tracing"},
    ),
    "onnx": (onnx(dynamo=False), EVERY, IN_ONNX | {"radon": "while PyTorch is tracing"}),
    "onnx dynamo": (onnx(dynamo=True), EVERY, IN_ONNX),
    "make_fx real": (fx(tracing_mode="real"), EVERY, FOR_CLIENT),
    "make_fx fake": (fx(tracing_mode="fake"), EVERY, FOR_CLIENT),
    "make_fx symbolic": (fx(tracing_mode="symbolic"), EVERY, FOR_CLIENT),
    "make_fx pre_dispatch": (fx(pre_dispatch=True), EVERY, FOR_CLIENT),
    "export": (recorded(lambda *both: torch.export.export(*both).module()), EVERY, FOR_CLIENT),
    "symbolic_trace": (
        recorded(lambda model, _: torch.fx.symbolic_trace(model)),
        EVERY,
        dict.fromkeys(RADON | {"client"}, "found Proxy|symbolically traced"),
    ),
    "dispatch mode": (dispatch_mode, EVERY, FOR_CLIENT),
    "vmap": (vmap, EVERY, FOR_CLIENT | {"yolo": "dynamic shape"}),
    "grad": (func_grad, EVERY, FOR_CLIENT | dict.fromkeys(["yolo", "align"], "no gradient")),
    "vmap of grad": (per_sample_grad, EVERY - NO_GRADIENT, {}),
    "backward of vmap": (backward_of_vmap, EVERY - NO_GRADIENT, {}),
    "jvp": (func_jvp, EVERY, dict.fromkeys(EVERY - INDICES, TANGENT) | FOR_CLIENT),
    "dual": (dual, EVERY, dict.fromkeys(EVERY - INDICES, TANGENT)),
    "dual into a graph": (dual_into_a_graph, EVERY - {"client"}, dict.fromkeys(EVERY - INDICES, TANGENT)),
    "jvp of a graph": (jvp_of_a_graph, EVERY - {"client"}, dict.fromkeys(EVERY - INDICES, TANGENT)),
    "jvp of vmap": (jvp_of_vmap, EVERY - NO_GRADIENT, dict.fromkeys(EVERY, TANGENT)),
    "graph of a step": (graph_of_a_step, EVERY - NO_GRADIENT, {}),
    "training a graph": (training_a_graph, EVERY - NO_GRADIENT, {}),
    "graph of a backward pass": (graph_of_a_backward_pass, EVERY - NO_GRADIENT, {}),
}


def inputs_of(name, device):
    return [tuple(part.to(device) for part in DROP_INS[name][1](seed)) for seed in (0, 1)]


@pytest.mark.parametrize(
    ("name", "tracer"), [(name, tracer) for tracer in TRACERS for name in sorted(TRACERS[tracer][1])]
)
def test_right_or_refused(device, name, tracer):
    (run, _, refusals), function = TRACERS[tracer], DROP_INS[name][0]
    example, new = inputs_of(name, device)
    assert str(function(*example)) != str(function(*new))
    if name in refusals:
        with pytest.raises((RuntimeError, torch.fx.proxy.TraceError), match=refusals[name]):
            run(function, example, new)
    else:
        torch.testing.assert_close(*run(function, example, new), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["ctc", "conv", "align"])
def test_a_compiled_jvp_is_refused(device, name):
    example, new = inputs_of(name, device)
    function = DROP_INS[name][0]
    compiled = torch.compile(
        lambda x, tangent: torch.func.jvp(lambda values: function(values, *new[1:]), (x,), (tangent,)),
        backend="aot_eager",
        fullgraph=True,
    )
    with pytest.raises(RuntimeError, match=TANGENT):
        compiled(new[0], example[0])
    torch.compiler.reset()


def best_tokens(logits, targets, frames, labels):
    return torch.tensor(K.cuda_ctc_decoder(["_", "a", "b", "c"])(logits.log_softmax(2), frames)[0][0].tokens)


def tdt_or_plain(logits, *batch):
    return nemo.RNNTLoss(3, "sum", "tdt", {"durations": [0, 1], "omega": 0.5})(logits, *batch)


@pytest.mark.parametrize(
    "tracer", ["jit.trace", "make_fx real", "make_fx pre_dispatch", "export", "dispatch mode"]
)
def test_what_a_graph_cannot_hold_is_refused(device, tracer):
    for function, shape, words in (
        (best_tokens, (2, 5, 4), "gives lists"),
        (tdt_or_plain, (2, 5, 3, 6), "omega"),
    ):
        example = tuple(part.to(device) for part in speech(0, *shape))
        with pytest.raises(kiln.Unsupported, match=words):
            TRACERS[tracer][0](function, example, example)


def test_a_compiled_graph_breaks_at_the_decoder_and_at_a_draw(device):
    compiled = torch.compile(best_tokens, backend="aot_eager")
    for seed in (0, 1):
        inputs = [part.to(device) for part in speech(seed, 2, 5, 4)]
        assert compiled(*inputs).tolist() == best_tokens(*inputs).tolist()
    compiled = torch.compile(tdt_or_plain, backend="aot_eager")
    inputs = [part.to(device) for part in speech(0, 2, 5, 3, 6)]
    random.seed(0)
    assert len({compiled(*inputs).item() for _ in range(20)}) == 2
    torch.compiler.reset()


MODULES = {"CTCLoss": (), "RNNTLoss": (), "Conv2d": (1, 1, 1), "Radon": (ANGLES, 4, 4)}


@pytest.mark.parametrize("name", sorted({*K.__all__} - {"Detections"}))
def test_torchscript_compiles_none(name):
    subject = getattr(K, name)(*MODULES[name]) if name in MODULES else getattr(K, name)
    with pytest.raises((RuntimeError, AssertionError, torch.jit.frontend.FrontendError)):
        script(subject)


def test_torch_func_gets_the_convolution_s_second_derivative(device):
    def curvature(function):
        slope = torch.func.grad(lambda values: function(values, w).square().sum())
        return torch.func.grad(lambda values: slope(values).square().sum())(x)

    x, w = (torch.randn(shape, dtype=torch.float64, device=device) for shape in ((1, 2, 4, 5), (3, 2, 2, 2)))
    torch.testing.assert_close(curvature(kiln.torch.conv2d), curvature(torch.nn.functional.conv2d))


@pytest.mark.parametrize("name", ["ctc", "rnnt", "simple"])
def test_torch_func_gets_no_second_derivative(device, name):
    (first, *rest), _ = inputs_of(name, device)
    slope = torch.func.grad(total(DROP_INS[name][0]))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.func.grad(lambda values: slope(values, *rest).square().sum())(first)


@pytest.mark.parametrize("name", ["ctc", "rnnt", "simple", "conv"])
def test_torch_func_gets_no_hessian(device, name):
    (first, *rest), _ = inputs_of(name, device)
    with pytest.raises(RuntimeError):
        torch.func.hessian(total(DROP_INS[name][0]))(first, *rest)


@pytest.mark.parametrize("name", ["rnnt", "simple", "conv", "fbp"])
def test_a_jacobian_by_rows(device, name):
    (first, *rest), _ = inputs_of(name, device)
    function = DROP_INS[name][0]
    expected = torch.autograd.functional.jacobian(lambda values: function(values, *rest), first)
    torch.testing.assert_close(torch.func.jacrev(function)(first, *rest), expected)


@pytest.mark.parametrize("name", sorted(EVERY - NO_GRADIENT))
def test_a_tangent_on_the_incoming_gradient_is_refused(device, name):
    (first, *rest), _ = inputs_of(name, device)
    value, one = total(DROP_INS[name][0])(first.requires_grad_(), *rest), first.new_ones(())
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="tangent"):
        torch.autograd.grad(value, first, forward_ad.make_dual(one, one))


@pytest.mark.parametrize("tracer", ["jit.trace", "make_fx real", "dispatch mode"])
def test_a_threshold_in_a_tensor_is_not_stored(device, tracer):
    with pytest.raises(RuntimeError, match=r"^iou_threshold: found a tensor while PyTorch is tracing"):
        TRACERS[tracer][0](lambda b, s, _: K.nms(b, s, s[0]), *inputs_of("nms", device))


def test_a_jit_trace_follows_other_shapes_or_raises(device):
    (corners, scores, _), _ = inputs_of("nms", device)
    traced = trace(lambda b, s: K.batched_nms(b, s, s > 0.5, 0.4), (corners[:0], scores[:0]))
    assert traced(corners, scores).tolist() == K.batched_nms(corners, scores, scores > 0.5, 0.4).tolist()
    traced = trace(yolo, torch.rand(2, 8, 100, device=device))
    for shape in [(3, 8, 100), (2, 9, 100)]:
        with pytest.raises(RuntimeError):
            traced(torch.rand(shape, device=device))


def test_the_client_finds_traced_tensors_in_lists_and_outputs(device):
    (corners, scores, _), _ = inputs_of("nms", device)
    nms, plain = kiln.default_client().nms, (corners.tolist(), scores.tolist())
    calls = {
        "scores": lambda s: nms(plain[0], list(s), 0.4),
        "iou_threshold": lambda s: nms(*plain, s[0]),
        "out.scores": lambda s: nms(*plain, 0.4, out={"scores": s}),
    }
    for name, function in calls.items():
        with pytest.raises(kiln.BadArgument, match=f"^{name}: .*{TRACED}"):
            make_fx(function)(scores)
