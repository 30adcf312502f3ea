"""Puts TLS and SASL in front of a broker that has neither.

gate.py BROKER_PORT PEM USER PASSWORD: prints its port, and serves on loopback.
"""

import asyncio
import contextlib
import ssl
import struct
import sys

import scramp

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
AUTHENTICATION_FAILED = 58
broker_port, pem, user, password = sys.argv[1:]


async def read_frame(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def write_frame(writer, frame):
    writer.write(len(frame).to_bytes(4) + frame)


def plain():
    given = yield
    if given.split(b"\0")[1:] != [user.encode(), password.encode()]:
        raise scramp.ScramException("wrong")
    return b""


def scram(name):
    mechanism = scramp.ScramMechanism(name)
    server = mechanism.make_server(lambda _: mechanism.make_auth_info(password))
    server.set_client_first((yield).decode())
    server.set_client_final((yield server.get_server_first().encode()).decode())
    return server.get_server_final().encode()


def with_sasl(answer, version):
    """librdkafka's mock answers only the old versions, and does not list SASL's requests."""
    if version > 2:
        return answer
    added = b"".join(struct.pack(">hhh", api, 0, 1) for api in (SASL_HANDSHAKE, SASL_AUTHENTICATE))
    return answer[:6] + (int.from_bytes(answer[6:10]) + 2).to_bytes(4) + added + answer[10:]


async def log_in(client, to_client, broker, to_broker):
    """Returns once the client has proved who it is."""
    while True:
        request = await read_frame(client)
        api, version, correlation, name_length = struct.unpack(">hhih", request[:10])
        body, header = request[10 + name_length :], struct.pack(">i", correlation)
        if api == API_VERSIONS:
            write_frame(to_broker, request)
            write_frame(to_client, with_sasl(await read_frame(broker), version))
        elif api == SASL_HANDSHAKE:
            name = body[2:].decode()
            exchange = plain() if name == "PLAIN" else scram(name)
            next(exchange)
            write_frame(to_client, header + struct.pack(">hi", 0, 1) + body)
        elif api == SASL_AUTHENTICATE:
            code, text, reply, done = 0, b"", b"", False
            try:
                reply = exchange.send(body[4:])
            except StopIteration as end:
                reply, done = end.value, True
            except scramp.ScramException:
                code, text = AUTHENTICATION_FAILED, b"Authentication failed: Invalid username or password"
            fields = struct.pack(">hh", code, len(text)) + text + struct.pack(">i", len(reply)) + reply
            write_frame(to_client, header + fields + (bytes(8) if version > 0 else b""))
            if done:
                return
        else:
            raise ConnectionError


async def relay(reader, writer, edit):
    with contextlib.closing(writer):
        while True:
            write_frame(writer, edit(await read_frame(reader)))


async def serve(client, to_client):
    def address(port):
        return b"127.0.0.1" + int(port).to_bytes(4)

    own = address(to_client.get_extra_info("sockname")[1])
    with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(to_client):
        broker, to_broker = await asyncio.open_connection("127.0.0.1", broker_port)
        await log_in(client, to_client, broker, to_broker)
        await asyncio.gather(
            relay(client, to_broker, lambda frame: frame),
            relay(broker, to_client, lambda frame: frame.replace(address(broker_port), own)),
        )


async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
