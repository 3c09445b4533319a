"""A web server for files."""

import gzip
from pathlib import Path

from tests.servers.front import Response, Server, ranged


def http_server(folder=None):
    """Serve the files below `folder`, and those given to `put`.

    Set `ranges`, `head`, `lengths` or `etags` to False for a server that lacks them. Set `query` to the
    query string that every request must carry.
    """
    return _StaticServer(folder)._running()


class _StaticServer(Server):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder and Path(folder)
        self._files = {}
        self._puts = 0

    def reset(self):
        super().reset()
        self.ranges = self.head = self.lengths = self.etags = True
        self.query = None

    def _put(self, name, data, content_encoding):
        self._puts += 1
        self._files[name] = (data, self._puts, content_encoding)

    def _find(self, name):
        if name in self._files or not self._folder or ".." in name.split("/"):
            return self._files.get(name)
        file = self._folder / name
        return (file.read_bytes(), file.stat().st_mtime_ns, None) if file.is_file() else None

    def _answer(self, request):
        if request.method != "GET" and not (request.method == "HEAD" and self.head):
            return Response(405)
        if self.query not in (None, request.target.partition("?")[2]):
            return Response(403)
        if not (found := self._find(request.path.lstrip("/"))):
            return Response(404)
        data, version, encoding = found
        headers = {"etag": f'"{version}"'} if self.etags else {}
        if encoding and encoding not in request.headers.get("Accept-Encoding", ""):
            return Response(200, {**headers, "transfer-encoding": "chunked"}, gzip.decompress(data))
        if encoding:
            headers["content-encoding"] = encoding
        if not self.lengths:
            return Response(200, {**headers, "transfer-encoding": "chunked"}, data)
        return ranged(request, Response(200, headers, data)) if self.ranges else Response(200, headers, data)
