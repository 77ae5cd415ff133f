"""A long training run with new shapes at every step."""

import os
import random
import tempfile
import time
from pathlib import Path

import pytest

import kiln
from kiln._cuda import shared_exporter
from tests.support.daemon import Daemon

torch = pytest.importorskip("torch")

import kiln.torch  # noqa: E402

MIB = 1 << 20
STEPS, EMPTY_CACHE_EVERY, MEASURE_EVERY = 2000, 20, 100
LARGEST = (100, 16, 12, 2000)  # T, B, U, V: 12 MiB of logits.
IS_ALONE = os.environ.get("KILN_GPU_ALONE") == "1"

# How far each may rise over its first value. Stale mappings would add 50 regions and 1,000 MiB at least.
LEEWAY = {"regions": 20, "daemon MiB": 64, "torch MiB": 64, "pool MiB": 64, "pool allocations": 60}


@pytest.fixture
def socket_path():
    """pytest's own folders can be too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        yield Path(folder, "kiln.sock")


def gradient_error(shape, device, inplace):
    frames, items, length, classes = shape
    logits = torch.randn(frames, items, classes, device=device, requires_grad=True)
    labels = torch.randint(1, classes, (items, length), device=device)
    lengths = torch.randint(2 * length, frames + 1, (items,)), torch.randint(1, length + 1, (items,))
    kiln.torch.ctc_loss_from_logits(logits * 1, labels, *lengths, inplace=inplace).backward()
    exact = logits.detach().double().requires_grad_()
    torch.nn.functional.ctc_loss(exact.log_softmax(-1), labels, *lengths).backward()
    return ((logits.grad - exact.grad).norm() / exact.grad.norm()).item()


def new_shapes(count):
    choose, shapes = random.Random(6).randint, {}
    while len(shapes) < count:
        shapes[tuple(choose(least, most) for least, most in zip((30, 1, 1, 5), LARGEST, strict=True))] = None
    return list(shapes)


def measure(daemon, device):
    """Always after the same step, so that the stats compare."""
    assert gradient_error(LARGEST, device, inplace=False) <= 1e-5
    with daemon.connect() as connection:
        stats = connection.call("stats").unwrap()
    pool, (free, total) = shared_exporter().pool_stats(0), torch.cuda.mem_get_info()
    return {
        "regions": stats["regions"],
        "daemon MiB": stats["device_bytes"] // MIB,
        "torch MiB": torch.cuda.memory_reserved() // MIB,
        "pool MiB": pool.held_bytes // MIB,
        "pool allocations": pool.allocations,
        "GPU MiB": (total - free) // MIB,
    }


def test_gradients_stay_right_and_memory_flat(real_gpu, socket_path):
    torch.manual_seed(6)
    path, shapes, stats, worst = socket_path, new_shapes(STEPS), [], 0.0
    began = time.monotonic()
    with Daemon("--backend", "auto", path=path) as daemon, kiln.Client(path) as client:
        kiln.use(client)
        try:
            for step, shape in enumerate(shapes, 1):
                error = gradient_error(shape, real_gpu, inplace=step % 3 == 0)
                assert error <= 1e-5, f"step {step}, shape {shape}"
                worst = max(worst, error)
                if step % EMPTY_CACHE_EVERY == 0:
                    torch.cuda.empty_cache()
                if step % MEASURE_EVERY == 0:
                    stats.append(measure(daemon, real_gpu))
                if step == STEPS // 2:
                    daemon.kill()
                    daemon = Daemon("--backend", "auto", path=path)
        finally:
            kiln.use(None)
            daemon.stop()

    print(f"{STEPS} steps in {time.monotonic() - began:.1f} s; worst gradient error {worst:.1e}")
    series = {name: [each[name] for each in stats] for name in stats[0]}
    for name, values in series.items():
        print(f"{name:>16}:", *values)
    for name, leeway in (LEEWAY | ({"GPU MiB": 192} if IS_ALONE else {})).items():
        assert max(series[name]) <= series[name][0] + leeway, name
