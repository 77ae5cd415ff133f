"""A test that lacks a peer is reported as skipped, and scripts/check_skips.py fails on an unexpected skip."""

import subprocess
import sys

import pytest

from tests.support.settings import ROOT
from tests.system.tools import run

HIDE_TORCH = "import sys\nimport pytest\nsys.modules['torch'] = None\n"
TWO_TESTS = "\ndef test_one(): pass\ndef test_two(): pass\n"


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def run_pytest(folder, source):
    (folder / "test_sample.py").write_text(source)
    return python("-m", "pytest", "-p", "tests.conftest", f"--junitxml={folder}/report.xml", folder)


def check_skips(folder):
    return python("scripts/check_skips.py", folder / "report.xml")


@pytest.mark.parametrize("need", ["import torch", "pytest.importorskip('torch')"])
def test_each_test_without_its_peer_is_an_unexpected_skip(tmp_path, need):
    assert " 2 skipped" in run_pytest(tmp_path, HIDE_TORCH + need + TWO_TESTS).stdout
    checked = check_skips(tmp_path)
    assert checked.returncode == 1
    assert "test_one: could not import 'torch'" in checked.stdout
    assert "test_two: could not import 'torch'" in checked.stdout


def test_any_other_missing_module_is_an_error(tmp_path):
    assert (
        run_pytest(tmp_path, "import kiln_has_no_such" + TWO_TESTS).returncode == pytest.ExitCode.INTERRUPTED
    )


@pytest.mark.parametrize(
    ("name", "script", "status"),
    [
        ("nms_cuda", "echo cannot run here: no driver && exit 77", 0),
        ("nms_portable", "echo cannot run here: no driver && exit 77", 1),
        ("nms_portable", "echo '[  SKIPPED ] a_new_test'", 1),
    ],
)
def test_the_skips_of_ctest_are_checked(tmp_path, name, script, status):
    (tmp_path / "CTestTestfile.cmake").write_text(
        f'add_test({name} sh -c "{script}")\nset_tests_properties({name} PROPERTIES SKIP_RETURN_CODE 77)\n'
    )
    run("ctest", "--test-dir", tmp_path, "--output-junit", tmp_path / "report.xml")
    checked = check_skips(tmp_path)
    assert checked.returncode == status
    assert f"1 skips, of which {status} " in checked.stdout
