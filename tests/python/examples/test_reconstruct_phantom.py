import numpy as np
import pytest

from tests.support.radon_phantoms import Shape
from tests.support.radon_reference import Geometry
from tests.support.settings import DATA, PATIENCE_S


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


def generate_scan(folder):
    """An ellipse whose axis lies where the tooth's does."""
    degrees = np.linspace(0, 180, 181, endpoint=False)
    geometry = Geometry(640, 640, np.radians(degrees), 640, offset=-24)
    sinogram = 0.005 * Shape(130, 100, 20, -20, 1, is_gaussian=False).sinogram(geometry)
    dark = np.full((2, 1, 640), 100.0)
    white = dark + np.linspace(20_000, 30_000, 640)
    counts = dark[0] + (white - dark)[0] * np.exp(-sinogram[:, None])
    for name, values in {"counts": counts, "white": white, "dark": dark, "degrees": degrees}.items():
        np.save(folder / f"{name}.npy", values)
    return folder


@pytest.mark.parametrize("source", ["measured", "generated"])
def test_a_scan_whose_axis_is_off_centre(start_example, cpu_daemon, tmp_path, source):
    if source == "measured" and not (DATA / "tooth").is_dir():
        pytest.skip(f"{DATA} holds no measured scan (KILN_DATA), so only the generated one is reconstructed")
    folder = DATA / "tooth" if source == "measured" else generate_scan(tmp_path)

    def run(*arguments):
        path = tmp_path / "scan.png"
        example = start_example("reconstruct_phantom", cpu_daemon, str(path), f"--scan={folder}", *arguments)
        lines = example.communicate(timeout=PATIENCE_S)[0].splitlines()
        assert example.returncode == 0
        return [float(line.split()[1]) for line in lines[:2]]

    assert run("--offset=0")[1] > 5
    offset, residual = run()
    assert offset == pytest.approx(-24, abs=0.25)
    assert residual < 2
    with pytest.importorskip("PIL.Image").open(tmp_path / "scan.png") as picture:
        sinogram, image = np.hsplit(np.asarray(picture) / 255, 2)
    assert image.shape == (640, 640) and sinogram.max() == 1
    enamel, air = image[380:400, 230:245], image[100:150, 300:350]
    assert enamel.mean() > 0.7 and air.mean() < 0.05


def test_a_scan_that_lacks_a_file_is_refused_by_name(start_example, cpu_daemon, tmp_path, capfd):
    (generate_scan(tmp_path) / "dark.npy").unlink()
    assert start_example("reconstruct_phantom", cpu_daemon, f"--scan={tmp_path}").wait(PATIENCE_S) == 2
    assert "dark.npy" in capfd.readouterr().err
