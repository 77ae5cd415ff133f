"""Help, mistakes, sockets and standard output, for every command."""

import os
import resource
import shlex
from functools import partial

import numpy as np
import pytest

from tests.support.scenes import scene

WORKING = {
    "nms": ["[[0,0,1,1]]", "[1]", "--iou=0.5"],
    "call": ["info"],
    "health": [],
    "info": [],
    "stats": [],
    "tune": [],
    "bench": ["--count=1", "--warm-up=0"],
}


@pytest.mark.parametrize("command", WORKING)
def test_help_has_examples_that_work(kiln, cpu_daemon, command):
    for name in ("boxes", "scores"):
        np.save(kiln.folder / f"{name}.npy", scene()[name])
    output, _ = kiln.run(command, "--help")
    assert output.startswith(f"Usage: kiln {command} ")
    assert output == kiln.run("help", command)[0]
    assert f"\n  {command} " in kiln.run("--help")[0]

    brief = ["--duration=0.01", "--warm-up=0"] if command == "bench" else []
    for example in output.split("Example:\n")[1].splitlines():
        assert kiln.run(*shlex.split(example)[1:], *brief, "--socket", cpu_daemon.path)[0]


def test_version(kiln):
    assert kiln.run("--version")[0] == f"kiln {kiln.json('info')['version']}\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "a command is missing"),
        ("frobnicate", "frobnicate is not a command"),
        ("--json info", "options come after the command"),
        ("health extra", '"extra"'),
        ("stats --prometheus --json", "one of them"),
        ("info extra", '"extra"'),
        ("info --iou=0.5", "--iou is not an option"),
        ("info -x", "-x is not an option"),
        ("info --json=1", "takes no value"),
        ("info --socket", "--socket needs a value"),
        ("info --socket --json", "--socket needs a value"),
        ("nms a --iou 0.5", "expected two files"),
        ("nms a b", "--iou is required"),
        ("nms a b --iou 50", "from 0 to 1"),
        ("nms a b --iou 0,5", '"0,5"'),
        ("nms a b --iou 0.5 --score nan", "expected a number"),
        ("nms a b --iou 0.5 --max-total 1.5", "a whole number of at least 0"),
        ("nms a b --iou 0.5 --box-format xy", "xyxy|xywh|cxcywh"),
        ("nms a b --soft linear", "--iou is required"),
        ("nms a b --iou 0.5 --sigma 1", "needs --soft gaussian"),
        ("nms a b --iou 0.5 --padded", "needs --max-total"),
        ("nms a b --iou 0.5 --score 0 --class-thresholds [0]", "set twice"),
        ("call", "a method is missing"),
        ("call nms boxes", "NAME=VALUE"),
        ("call nms x:f8=1", "values, labels or string"),
        ("call nms x=[[1,2],[3]]", "rows of 2 and 1"),
        ("call nms x=[1,[2]]", "expected a number"),
        ("call nms x=[1", "a comma or ]"),
        ("call nms x=[1]2", "nothing after"),
        ("call nms x=[[[[[[[1]]]]]]]", "more than 6 deep"),
        ("call nms x=[9007199254740993]", "below 2^53"),
        ("call nms " + "x" * 64 + "=[1]", "at most 63 bytes"),
        ("bench a", "or none"),
        ("bench --clients 0", "from 1 to"),
        ("bench --count 1 --duration 1", "not both"),
        ("bench a b --scene-boxes 5", "for a generated scene"),
    ],
)
def test_a_mistake_exits_with_2(kiln, line, cause):
    assert cause in kiln.refusal(*line.split(), status=2)


@pytest.mark.parametrize("command", WORKING)
def test_the_socket_option_wins_over_the_environment(kiln, command):
    complaint = kiln.refusal(command, *WORKING[command], "--socket", "absent.sock")
    assert "start one with `kilnd --socket absent.sock`" in complaint


@pytest.mark.parametrize("command", [*WORKING, "--help"])
def test_output_that_cannot_be_written_is_a_failure(kiln, command):
    words = [command, *WORKING.get(command, [])]
    with open("/dev/full", "wb") as full:
        assert "No space left" in kiln.run(*words, status=1, stdout=full)[1]
    assert "it is closed" in kiln.run(*words, status=1, preexec_fn=lambda: os.close(1))[1]

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as unread:
        assert "kiln:" not in kiln.run(*words, status=1, stdout=unread)[1]


def test_a_file_that_cannot_be_written_is_a_failure(kiln):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (64, 64))
    assert "File too large" in kiln.run("nms", *WORKING["nms"], "--save=kept", status=1, preexec_fn=limit)[1]
    assert kiln.saved("kept") == {}
