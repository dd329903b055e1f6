"""Talks gRPC and WebSocket to rpc.test with the key in $KEY, and prints what comes back."""

import asyncio
import os
import queue

import grpc
import websockets

KEY = [("authorization", f"Bearer {os.environ['KEY']}")]


def converse(channel, metadata):
    """Each message is sent only after the answer to the last."""
    outgoing = queue.Queue()
    call = channel.stream_stream("/Chat/Echo")(iter(outgoing.get, None), metadata=metadata)
    for message in b"one", bytes(3 << 20), b"three":
        outgoing.put(message)
        print(next(call) == message, end=" ")
    outgoing.put(None)
    print(list(call), call.code().name, dict(call.trailing_metadata())["heard"])


async def echo():
    async with websockets.connect("wss://rpc.test:8443/echo", extra_headers=KEY) as connection:
        for message in "text", os.urandom(500_000):
            await connection.send(message)
            print(await connection.recv() == message, end=" ")
    print(connection.close_code)


secure = grpc.secure_channel("rpc.test:443", grpc.ssl_channel_credentials())
converse(secure, KEY)
converse(grpc.insecure_channel("rpc.test:80"), [])
for method in "/Chat/Fail", "/Admin/Drop":
    error = secure.unary_unary(method).future(b"", metadata=KEY).exception()
    print(error.code().name, error.details())
asyncio.run(echo())
