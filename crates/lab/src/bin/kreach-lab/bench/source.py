"""Sends as many bytes as each 8-byte request asks for. Its argument is the loopback port to listen on."""

import asyncio
import contextlib
import sys

BLOCK = bytes(256 << 10)


async def send(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            left = int.from_bytes(await reader.readexactly(8))
            while left > 0:
                writer.write(BLOCK[:left])
                left -= len(BLOCK)
                await writer.drain()


async def main() -> None:
    server = await asyncio.start_server(send, "127.0.0.1", int(sys.argv[1]), backlog=4096)
    await server.serve_forever()


asyncio.run(main())
