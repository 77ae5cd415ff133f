"""Starts kilnd_novel, whose one operator, `tabulate`, no client has heard of."""

from tests.support.daemon import Daemon
from tests.support.settings import BUILD


def novel_daemon(backend: str) -> Daemon:
    return Daemon("--backend", backend, command=[str(BUILD / "bin" / "kilnd_novel")])
