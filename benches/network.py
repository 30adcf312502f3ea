"""Two network namespaces joined by veth, and the ways from a reader to a server in one of them."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from server import DATABASE, READER, BenchError, Host, Server

# Both exist only inside the namespaces.
SERVER_ADDRESS, READER_ADDRESS = "192.0.2.1", "192.0.2.2"


@dataclass(frozen=True)
class Route:
    title: str
    reader: Host
    host: str
    sslmode: str = "disable"

    def url(self, server: Server) -> str:
        return (
            f"postgres:///{DATABASE}?user={READER}&host={self.host}&port={server.port}&sslmode={self.sslmode}"
        )


@dataclass(frozen=True)
class Network:
    servers: Host
    readers: Host

    @property
    def tls(self) -> Route:
        return Route("veth and TLS", self.readers, SERVER_ADDRESS, "require")

    @property
    def loopback(self) -> Route:
        return Route("loopback", self.servers, "127.0.0.1")

    def routes(self, server: Server) -> list[Route]:
        socket = Route("a Unix socket", self.servers, str(server.folder))
        return [self.tls, Route("veth", self.readers, SERVER_ADDRESS), self.loopback, socket]


def ip(*arguments: str) -> None:
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchError(f"cannot make a network, which takes root: {done.stderr.strip()}")


@contextmanager
def network() -> Iterator[Network]:
    servers = Host(f"walmask-servers-{os.getpid()}", SERVER_ADDRESS)
    readers = Host(f"walmask-readers-{os.getpid()}", READER_ADDRESS)
    with ExitStack() as cleanup:
        for host in (servers, readers):
            ip("netns", "add", host.namespace)
            cleanup.callback(ip, "netns", "delete", host.namespace)
        ip(
            "-n",
            servers.namespace,
            "link",
            "add",
            "eth0",
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            readers.namespace,
        )
        for host in (servers, readers):
            ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", host.namespace, "link", "set", link, "up")
        yield Network(servers, readers)
