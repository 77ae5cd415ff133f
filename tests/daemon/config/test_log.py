"""The form of kilnd's log, and that no trouble with it stops the daemon."""

import os
import pty
import re
import resource
import socket
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.support.settings import DAEMON, PATIENCE_S
from tests.support.waiting import eventually
from tests.support.wire import Connection

COMPLAINT = b" is not an option; see kilnd --help"


@pytest.fixture
def environment(folder):
    return os.environ | {"KILN_SOCKET": f"{folder}/kiln.sock"}


def complain(word, environment, stderr=subprocess.PIPE):
    """Has kilnd log `word`, which it repeats as it came."""
    done = subprocess.run([DAEMON, word], env=environment, stderr=stderr, timeout=PATIENCE_S, check=False)
    assert done.returncode == 2
    return done.stderr


def listens(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


@contextmanager
def serving(environment, *flags, **options):
    """Checks that it answers, and afterwards that it stops cleanly."""
    path = environment["KILN_SOCKET"]
    daemon = subprocess.Popen([DAEMON, "--backend", "cpu", *flags], env=environment, **options)
    try:
        assert eventually(lambda: daemon.poll() is not None or listens(path))
        with Connection(path) as client:
            assert "limits" in client.call("info").unwrap()
        yield daemon
        daemon.terminate()
        assert daemon.wait(PATIENCE_S) == 0
    finally:
        daemon.kill()
        daemon.wait()


def naming(stream):
    status = os.fstat(stream.fileno())
    return {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}


def test_the_journal_gets_a_priority_and_one_write_for_each_line(environment):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        complain("<0>stray", environment | naming(theirs), theirs)
        with serving(environment | naming(theirs), stderr=theirs):
            pass
        theirs.close()
        writes = list(iter(lambda: ours.recv(4096), b""))
    assert writes[0] == b"<3><0>stray" + COMPLAINT + b"\n"
    assert writes[-1].startswith(b"<6>stopped")
    assert all(re.fullmatch(rb"<[3-7]>(?!kilnd: ).+\n", write) for write in writes)


def test_an_inherited_journal_stream_does_not_count(environment):
    with socket.socket(socket.AF_UNIX) as other:
        assert complain("stray", environment | naming(other)) == b"kilnd: stray" + COMPLAINT + b"\n"


def test_a_terminal_gets_the_time_and_the_level(environment):
    screen, terminal = pty.openpty()
    with open(screen, "rb") as shown, open(terminal, "wb") as stream:
        complain("stray", environment, stream)
        assert re.fullmatch(
            rb"\d\d:\d\d:\d\d\.\d{3} kilnd: error: stray" + COMPLAINT + b"\r\n", shown.readline()
        )


@pytest.mark.parametrize(
    "unsafe",
    [
        b"\n\r\t\x1b\x7f",
        "\x85\x9b\u2028\u2029\u202e\u2066\uffff".encode(),
        b"\x80\xff\xc0\xaf\xe0\x80\xaf",
        b"\xed\xa0\x80\xf4\x90\x80\x80\xf8\x90\x80\x80",
        b"\xe2\x82",
        "\u00f6\u7aaf\U0001f525".encode(),
    ],
    ids=["controls", "unicode controls", "stray and overlong", "out of range", "cut short", "letters"],
)
def test_all_but_printable_ascii_is_escaped(environment, unsafe):
    safe = bytes(range(ord(" "), ord("~") + 1))
    escaped = b"".join(b"\\x%02x" % byte for byte in unsafe)
    assert (
        complain(safe + unsafe + safe, environment) == b"kilnd: " + safe + escaped + safe + COMPLAINT + b"\n"
    )


def test_lines_below_the_level_are_left_out(environment, folder):
    with (folder / "log").open("wb") as log, serving(environment, "--log-level", "error", stderr=log):
        pass
    assert (folder / "log").read_text() == ""


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_a_full_stream_costs_only_lines_and_they_are_counted(environment, kind):
    reading, writing = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())
    with open(reading, "rb") as reader, open(writing, "wb") as writer:
        filled = 0
        os.set_blocking(writing, False)
        with suppress(BlockingIOError):
            while True:
                filled += os.write(writing, bytes(4096))
        os.set_blocking(writing, True)
        with serving(environment, stderr=writer):
            writer.close()
            reader.read(filled)
        lines = reader.read().decode().splitlines()
    assert re.fullmatch(r"kilnd: log lines dropped .*: [1-9]\d*", lines[0])
    assert lines[-1].startswith("kilnd: stopped")


def test_a_pipe_without_a_reader_is_survived(environment):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as writer, serving(environment, stderr=writer):
        complain("stray", environment, writer)


def test_a_file_at_its_size_limit_is_survived(environment, folder):
    with (folder / "log").open("wb") as log, serving(environment, stderr=log) as daemon:
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (1, 1))
    assert "stopped" not in (folder / "log").read_text()


def test_closed_standard_streams_are_not_reused(environment):
    with serving(environment, preexec_fn=lambda: os.closerange(0, 3)) as daemon:
        assert {os.readlink(f"/proc/{daemon.pid}/fd/{number}") for number in range(3)} == {"/dev/null"}
