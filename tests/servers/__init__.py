"""Stores on loopback, with faults on demand.

`s3_server()`, `gcs_server()` and `http_server()` are context managers that give a `Server`. While one
is open, the environment points the SDKs at it, so child processes reach it too.

    with s3_server() as server:
        server.put("raw/a.txt", b"a")
        server.fail("cut", method="GET", match="a.txt")
        assert storage.read_bytes(f"{server.url}/raw/a.txt") == b"a"
        assert server.count("GET") == 2
"""

from tests.servers.front import Server
from tests.servers.gcs import gcs_server
from tests.servers.s3 import s3_server
from tests.servers.static import http_server

__all__ = ["Server", "gcs_server", "http_server", "s3_server"]
