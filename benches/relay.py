"""A TCP relay on loopback, whose connections can be cut, and whose answers can be delayed."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue


class Relay:
    def __init__(self, listener: socket.socket, server_port: int, delay: float) -> None:
        self.listener, self.server_port, self.delay = listener, server_port, delay
        self.port: int = listener.getsockname()[1]
        self.open: set[socket.socket] = set()

    def cut(self) -> int:
        """Gives the number of connections that it broke. New ones are still taken."""
        ends = self.open.copy()
        hang_up(*ends)
        return len(ends) // 2

    def accept(self) -> None:
        with suppress(OSError):  # The listener was shut down.
            while True:
                threading.Thread(target=self.serve, args=[self.listener.accept()[0]], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.server_port)) as server:
            self.open.update((client, server))
            requests = threading.Thread(target=forward, args=[client, server], daemon=True)
            requests.start()
            if self.delay:
                forward_late(server, client, self.delay)
            else:
                forward(server, client)
            requests.join()
            self.open.difference_update((client, server))


def forward(sender: socket.socket, receiver: socket.socket) -> None:
    buffer = memoryview(bytearray(1 << 18))
    with suppress(OSError):
        receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while length := sender.recv_into(buffer):
            receiver.sendall(buffer[:length])
    hang_up(sender, receiver)


def forward_late(sender: socket.socket, receiver: socket.socket, delay: float) -> None:
    """Each piece is late by `delay`, however many are on their way, as on a long line."""
    pieces: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def read() -> None:
        with suppress(OSError):
            while piece := sender.recv(1 << 16):
                pieces.put((time.monotonic() + delay, piece))
        pieces.put((0, b""))

    threading.Thread(target=read, daemon=True).start()
    with suppress(OSError):
        receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for due, piece in iter(pieces.get, (0, b"")):
            time.sleep(max(due - time.monotonic(), 0))
            receiver.sendall(piece)
    hang_up(sender, receiver)


def hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):  # The other side was quicker.
            end.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay_to(server_port: int, delay: float = 0) -> Iterator[Relay]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = Relay(listener, server_port, delay)
        threading.Thread(target=relay.accept, daemon=True).start()
        try:
            yield relay
        finally:
            hang_up(listener)
            relay.cut()
