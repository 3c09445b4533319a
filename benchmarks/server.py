"""Serve a folder on loopback as a distant object store would: `python -m benchmarks.server FOLDER`.

Each request waits 30 ms. One event loop and `sendfile` keep the server's own cost small. It prints its
address, then serves until it is ended.
"""

import asyncio
import re
import sys
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from pathlib import Path
from urllib.parse import unquote

DELAY_SECONDS = 0.03
_RANGE = re.compile(r"^range: *bytes=(\d*)-(\d*)", re.I | re.M)
_CLOSE = re.compile(r"^connection: *close", re.I | re.M)


async def serve(root: Path) -> None:
    server = await asyncio.start_server(partial(_converse, root), "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


async def _converse(root: Path, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # A RuntimeError is sendfile's way to say that the client has gone.
    with suppress(asyncio.IncompleteReadError, ConnectionError, RuntimeError):
        while True:
            request = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            await asyncio.sleep(DELAY_SECONDS)
            await _answer(root, request, writer)
            if _CLOSE.search(request):
                break
    writer.close()


async def _answer(root: Path, request: str, writer: asyncio.StreamWriter) -> None:
    method, target, _ = request.split(" ", 2)
    name = unquote(target.partition("?")[0]).lstrip("/")
    path = root / name
    if ".." in name.split("/") or not path.is_file():
        writer.write(_head("404 Not Found", 0))
        return
    stat = path.stat()
    size = stat.st_size
    status, start, stop = "200 OK", 0, size
    headers = [
        f'ETag: "{stat.st_mtime_ns:x}-{size:x}"',
        f"Last-Modified: {formatdate(stat.st_mtime, usegmt=True)}",
        "Accept-Ranges: bytes",
    ]
    if span := _RANGE.search(request):
        first, last = span.groups()
        start = int(first) if first else max(0, size - int(last))
        stop = min(size, int(last) + 1) if first and last else size
        if start >= stop:
            writer.write(_head("416 Range Not Satisfiable", 0, f"Content-Range: bytes */{size}"))
            return
        status = "206 Partial Content"
        headers.append(f"Content-Range: bytes {start}-{stop - 1}/{size}")
    writer.write(_head(status, stop - start, *headers))
    if method == "GET" and stop > start:
        with path.open("rb") as file:
            await asyncio.get_running_loop().sendfile(writer.transport, file, start, stop - start)


def _head(status: str, length: int, *headers: str) -> bytes:
    return "\r\n".join([f"HTTP/1.1 {status}", f"Content-Length: {length}", *headers, "", ""]).encode()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1])))
