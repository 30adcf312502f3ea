#!/usr/bin/env python3
"""drain.py PORT DATABASE SLOT MARKER: prints the seconds until a slot has sent MARKER.

It reads the publications "bench" and "finish", discards it all and paces its reads, so it shows the limit
that Postgres itself sets. It needs trust authentication, and confirms nothing.
"""

import socket
import struct
import sys
import time

PAUSE_S = 0.0002
SHORT_READ = 1 << 18


def drain(port: int, database: str, slot: str, marker: bytes) -> float:
    server = socket.create_connection(("127.0.0.1", port), timeout=30)
    hello = f"user\0postgres\0database\0{database}\0replication\0database\0\0".encode()
    options = "proto_version '1', publication_names 'bench,finish'"
    query = f"START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})\0".encode()
    started = time.perf_counter()
    server.sendall(
        struct.pack("!ii", len(hello) + 8, 3 << 16) + hello + b"Q" + struct.pack("!i", len(query) + 4) + query
    )
    tail = b""
    while chunk := server.recv(1 << 20):
        if marker in chunk or marker in tail + chunk[: len(marker)]:
            server.close()
            return time.perf_counter() - started
        tail = (tail + chunk[-len(marker) :])[-len(marker) :]
        if len(chunk) < SHORT_READ:
            time.sleep(PAUSE_S)
    raise ConnectionError("the server closed the connection before the marker came")


if __name__ == "__main__":
    print(f"{drain(int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4].encode()):.3f}")
