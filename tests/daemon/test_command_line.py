"""kilnd's options."""

import pytest

from tests.support.daemon import Daemon, run_to_exit

NUMBERS = ["--threads", "--streams", "--max-batch", "--spin-us", "--max-message-bytes"]


def test_help_lists_every_option():
    helped = run_to_exit("--help")
    assert helped.returncode == 0
    for option in ["--socket", "--backend", *NUMBERS]:
        assert option in helped.stdout


@pytest.mark.parametrize(
    "arguments",
    [["--colour"], ["stray"], ["--socket"], ["--backend"], ["--backend", "tpu"]]
    + [[option, value] for option in NUMBERS for value in ("-1", "many", "4x", "", "9" * 30)]
    + [[option, "0"] for option in ("--streams", "--max-batch", "--max-message-bytes")],
    ids=" ".join,
)
def test_a_bad_option_is_named(arguments):
    refused = run_to_exit(*arguments)
    assert refused.returncode > 0
    assert arguments[0] in refused.stderr
    assert "Sanitizer" not in refused.stderr


def test_cuda_refuses_to_start_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Daemon() as daemon, daemon.connect() as connection:
        if "cuda" in connection.call("info").unwrap()["backends"]:
            pytest.skip("this daemon's device cannot be hidden")
    refused = run_to_exit("--backend", "cuda")
    assert refused.returncode > 0
    assert "cuda" in refused.stderr.lower()
