import numpy as np
import pytest

from tests.support.settings import PATIENCE_S


def test_the_picture_and_its_psnr(start_example, cpu_daemon, tmp_path):
    example = start_example("reconstruct_phantom", cpu_daemon, str(tmp_path / "phantom.png"))
    psnr = float(example.communicate(timeout=PATIENCE_S)[0].split()[1])
    assert example.returncode == 0
    assert psnr >= 32.5

    with pytest.importorskip("PIL.Image").open(tmp_path / "phantom.png") as picture:
        phantom, sinogram, image = np.hsplit(np.asarray(picture) / 255, 3)
    assert phantom.shape == (256, 256) and sinogram.max() == 1
    assert phantom[[0, 12, 83, 173], 128] == pytest.approx([0, 1, 0.3, 0.2], abs=1 / 255)
    # Clipping at black and white takes some of the error away.
    assert psnr <= -10 * np.log10(np.mean((image - phantom) ** 2)) < psnr + 3
