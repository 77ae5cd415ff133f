import numpy as np
import pytest

from tests.support.settings import PATIENCE_S, REQUIRE_GPU

torch = pytest.importorskip("torch")


def test_both_losses_train_to_the_same_curve(start_example, daemon, connection, backend):
    if backend == "cuda" and not REQUIRE_GPU and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    before = connection.stats()[f"{backend}_requests"]
    example = start_example("train_ctc", daemon, "--device", backend)
    _, *lines, summary = example.communicate(timeout=PATIENCE_S)[0].splitlines()

    assert example.returncode == 0
    steps, theirs, ours = np.loadtxt(lines).T
    assert steps[-1] == 300
    assert connection.stats()[f"{backend}_requests"] - before >= 300
    assert ours[-1] < ours[0] / 10
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert float(summary.split()[-1]) < 1e-3
