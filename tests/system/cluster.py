"""Daemons behind the shipped HAProxy configurations, all on loopback."""

import socket
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from tests.support.settings import BUILD
from tests.support.wire import Connection
from tests.system.process import Process
from tests.system.tools import need, run

EXAMPLE_SERVERS = ("192.0.2.1:7447", "192.0.2.2:7447")


def requests_seen(connection: Connection, method: str) -> int:
    lines = connection.call("metrics").unwrap()["text"].splitlines()
    series = f'kiln_requests_total{{method="{method}"}}'
    return sum(int(line.split()[-1]) for line in lines if line.startswith(series))


class Cluster:
    """Little but paths, addresses and accounts differs from the files as they are installed."""

    def __init__(self, shipped: Path, folder: Path, stack: ExitStack) -> None:
        self._shipped, self._folder, self._stack = shipped, folder, stack
        self.daemons: list[Process] = []
        self.daemon_proxies: list[Process] = []
        self.sockets: list[Path] = []
        self.ports: list[int] = []

    def issue(self, role: str, host: str, authority: str = "tls") -> Path:
        run(self._shipped / "make-certificates", self._folder / authority, role, host)
        return self._folder / authority / host

    def add_daemon(self, *flags: str, program: str = "kilnd", authority: str = "tls") -> None:
        name = f"host{len(self.daemons)}"
        path = self._folder / f"{name}.sock"
        faults = {"KILN_MOCK_FAULTS": str(self._folder)}
        daemon = Process(BUILD / "bin" / program, "--socket", path, *flags, environment=faults)
        self.daemons.append(self._stack.enter_context(daemon))
        daemon.wait_for_socket(path)
        self.sockets.append(path)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            self.ports.append(listener.getsockname()[1])
            changes = {
                "    user haproxy\n    group kiln\n": "",
                "bind :7447": f"bind fd@{listener.fileno()}",
                "/etc/kiln/tls/daemon.pem": str(self.issue("daemon", name, authority) / "daemon.pem"),
                "/etc/kiln/tls/ca.crt": str(self._folder / "tls/ca.crt"),
                "/run/kiln/kiln.sock": str(path),
            }
            self.daemon_proxies.append(self._proxy("daemon-host.cfg", name, changes, [listener.fileno()]))

    def add_client_host(self, check_interval: str | None = "2s") -> Path:
        """Gives the socket for its clients. With no interval there are no health checks."""
        path = self._folder / "clients.sock"
        changes = {
            "    user haproxy\n    group haproxy\n": "",
            "/run/kiln/kiln.sock mode 660 group kiln": f"{path} mode 660",
            "check inter 2s": f"check inter {check_interval}" if check_interval else "no-check",
            "/etc/kiln/tls": str(self.issue("client", "clients")),
        }
        for example, port in zip(EXAMPLE_SERVERS, self.ports, strict=True):
            changes[example] = f"127.0.0.1:{port}"
        self.client_proxy = self._proxy("client-host.cfg", "clients", changes, [])
        self.client_proxy.wait_for_socket(path)
        return path

    def nms_requests(self, index: int) -> int:
        with Connection(self.sockets[index]) as connection:
            return requests_seen(connection, "nms")

    def _proxy(self, shipped: str, name: str, changes: Mapping[str, str], descriptors: list[int]) -> Process:
        text = (self._shipped / shipped).read_text()
        # The shipped number needs more descriptors than a test may be allowed.
        for old, new in {**changes, "maxconn 4096": "maxconn 128"}.items():
            if old not in text:
                raise AssertionError(f"{shipped} no longer has {old!r}")
            text = text.replace(old, new)
        path = self._folder / f"{name}.cfg"
        path.write_text(text)
        # -dW makes any warning about the configuration fatal.
        proxy = Process(need("haproxy"), "-db", "-dW", "-f", path, descriptors=descriptors)
        return self._stack.enter_context(proxy)
