"""On a real GPU, the embedded drop-ins behave as PyTorch's own operators do."""

import random
from contextlib import contextmanager

import pytest

import kiln

torch = pytest.importorskip("torch")

import kiln.torch  # noqa: E402
from tests.python.drop_ins.batches import assert_near, ctc_batch, rnnt_batch, step, torch_ctc  # noqa: E402

MIB = 1 << 20
LONG_CYCLES = 10**9  # half a second


@pytest.fixture(autouse=True)
def client(real_gpu):
    torch.manual_seed(20)
    with kiln.embedded() as opened:
        kiln.use(opened)
        yield opened
        kiln.use(None)
        opened.synchronize()


class Everything(torch.nn.Module):
    """Each drop-in that promises not to wait."""

    def __init__(self):
        super().__init__()
        self.conv = kiln.torch.Conv2d(2, 3, 3, padding=1)
        self.scanner = kiln.torch.Radon([0.1, 0.9, 2.0], 6, 7)
        self.ctc, self.rnnt = ctc_batch("cuda")[1:], rnnt_batch("cuda")[1:]

    def forward(self, images, frames, joined, head):
        simple, _ = kiln.torch.rnnt_simple_loss(joined[:, :, 0], joined[:, 0], *self.rnnt, prune_width=3)
        found = kiln.torch.yolo_detections(head, 3, extras=2, padded=True)
        return (
            self.scanner.fbp(self.scanner(self.conv(images))).square().mean()
            + kiln.torch.ctc_loss(frames.log_softmax(2), *self.ctc)
            + kiln.torch.rnnt_loss(joined.half(), *self.rnnt)
            + simple
            + found.boxes.sum() * found.counts.sum()
        )


def new_inputs():
    shapes = (2, 2, 6, 7), (12, 3, 7), (3, 6, 5, 7)
    return *(torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes), torch.rand(
        2, 9, 50
    ).cuda()


def train(model, inputs):
    loss = model(*inputs)
    return loss.detach(), *torch.autograd.grad(loss, inputs[:3])


@contextmanager
def no_wait():
    """PyTorch's own check does not see kiln's waits, so the stream is also kept busy."""
    torch.cuda._sleep(LONG_CYCLES)
    (busy := torch.cuda.Event()).record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not busy.query()


def test_a_step_does_not_wait_and_runs_on_the_current_stream():
    model, inputs = Everything().cuda(), new_inputs()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(30):  # CUDA waits when it loads a kernel, and the convolution tries several
            expected = train(model, inputs)
        with no_wait():
            found = train(model, [each * 1 for each in inputs])
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("place", ["cuda", "cpu", "pinned"])
def test_concatenated_targets_need_no_wait_and_may_be_changed_at_once(place):
    logits, counts = torch.randn(30, 4, 9, device="cuda"), torch.tensor([12, 3, 40, 9])
    batch = torch.randint(1, 9, (64,)), torch.tensor([30, 20, 30, 25]), counts
    expected = step(torch_ctc, logits.double(), *batch, zero_infinity=True)
    moved = [part.pin_memory() if place == "pinned" else part.to(place, copy=True) for part in batch]
    step(kiln.torch.ctc_loss_from_logits, logits, *moved, zero_infinity=True)
    moved[0].clone().zero_()
    with no_wait():
        found = step(kiln.torch.ctc_loss_from_logits, logits, *moved, zero_infinity=True)
        moved[0].zero_()
    assert_near(found, expected)


def test_a_cuda_graph_replays_on_new_data():
    model, held, graph = Everything().cuda(), new_inputs(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        train(model, held)
    with torch.cuda.graph(graph):
        found = train(model, held)
    for _ in range(3):
        inputs = new_inputs()
        for place, values in zip(held, inputs, strict=True):
            place.detach().copy_(values)
        graph.replay()
        torch.testing.assert_close(found, train(model, inputs))


def test_reduce_overhead():
    model = Everything().cuda()
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    for _ in range(5):
        inputs = new_inputs()
        torch.compiler.cudagraph_mark_step_begin()
        assert_near(train(compiled, inputs), train(model, inputs), 1e-3)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_reduce_overhead_with_lengths_and_angles_on_the_host():
    def loss(frames):
        sinogram = kiln.torch.radon(frames, [0.1, 0.9])
        return kiln.torch.ctc_loss(frames.log_softmax(2), targets, (12, 9, 2), (4, 3, 0)) + sinogram.mean()

    targets, compiled = ctc_batch("cuda")[1], torch.compile(loss, mode="reduce-overhead")
    for _ in range(5):
        frames = torch.randn(12, 3, 7, device="cuda")
        assert_near(step(compiled, frames), step(loss, frames))


def test_a_bad_label_gives_nan_and_then_its_error(client):
    logits, targets, *lengths = ctc_batch("cuda")
    assert kiln.torch.ctc_loss(logits, targets + 7, *lengths).isnan()
    with pytest.raises(kiln.BadArgument, match=r"^labels"):
        client.synchronize()


def test_memory_is_pytorch_s_and_stays_level_with_new_shapes():
    def run(frames, items, length, classes):
        logits = torch.randn(frames, items, classes, device="cuda")
        labels = torch.randint(1, classes, (items, length), device="cuda")
        step(kiln.torch.ctc_loss_from_logits, logits, labels, [frames] * items, [length] * items)
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    def measure():
        # Autograd's own thread could still hold the gradient for a moment after the step.
        with torch.autograd.set_multithreading_enabled(False):
            return run(100, 16, 12, 2000)

    choose, (allocated, reserved) = random.Random(20).randint, measure()
    for _ in range(2000):
        run(choose(30, 100), choose(1, 16), choose(1, 12), choose(5, 2000))
    torch.cuda.reset_peak_memory_stats()
    found = measure()
    assert found[0] == allocated and found[1] <= reserved + 64 * MIB

    logits = torch.randn(400, 8, 30, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kiln.torch.ctc_loss_from_logits(logits, torch.ones(8, 100, dtype=torch.int32), [400] * 8, [100] * 8)
    assert torch.cuda.max_memory_allocated() > before + 4096


def test_cupy_s_arrays_stay_on_their_gpu(client):
    cupy = pytest.importorskip("cupy")
    logits = torch.randn(2, 50, 8)
    expected = client.ctc_loss(logits, [[1, 2], [3]], backend="cuda")
    with cupy.cuda.Stream(non_blocking=True):
        found = client.ctc_loss(cupy.asarray(logits.numpy()) * 1, [[1, 2], [3]])
        kept = client.nms(
            cupy.asarray([[0.0, 0, 2, 2], [0, 0, 2, 1.9]]), cupy.asarray([0.1, 0.2]), 0.5
        ).indices
        assert isinstance(found.grad, cupy.ndarray) and isinstance(kept, cupy.ndarray)
        assert found.grad.tolist() == expected.grad.tolist() and kept.tolist() == [1]
