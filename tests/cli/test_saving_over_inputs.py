"""Results are named as people name their inputs."""

import subprocess

import numpy as np

from tests.support.settings import BUILD, PATIENCE_S


def test_saving_beside_the_inputs_changes_nothing(cpu_daemon, tmp_path):
    np.save(tmp_path / "boxes.npy", np.tile(np.float32([0, 0, 1, 1]), (3, 1)))
    np.save(tmp_path / "scores.npy", np.float32([0.3, 0.2, 0.1]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    options = ["--iou", "0.5", "--save", ".", "--socket", cpu_daemon.path]
    done = subprocess.run(
        [BUILD / "bin" / "kiln", "nms", "boxes.npy", "scores.npy", *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    assert done.returncode == 1
    assert "scores.npy is one of the inputs" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
