"""Read one version of a remote file through responses that may break off."""

import functools
import io
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from beam_shards.storage.faults import Fault

BUFFER_BYTES = 128 << 10
PIECE_BYTES = 4 << 20
# Reading and dropping this much is quicker than a new request.
_SKIP_BYTES = 1 << 20
_MOST_AHEAD_BYTES = 1 << 30
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


class Body(NamedTuple):
    """An open response with the bytes from `start` to `stop` of a file. Unknown numbers are None."""

    read: Callable[[int], bytes]
    close: Callable[[], None]
    version: str
    start: int
    stop: int | None
    size: int | None
    ranged: bool
    gzipped: bool

    @classmethod
    def of(
        cls, read: Callable[[int], bytes], close: Callable[[], None], version: str, headers: Mapping[str, str]
    ) -> "Body":
        """`headers` are looked up by their names in lower case."""
        gzipped = "gzip" in headers.get("content-encoding", "").lower()
        if found := _CONTENT_RANGE.fullmatch(headers.get("content-range", "")):
            size = None if found[3] == "*" else int(found[3])
            return cls(read, close, version, int(found[1]), int(found[2]) + 1, size, ranged=True, gzipped=gzipped)
        length = headers.get("content-length", "")
        size = int(length) if length.isdigit() else None
        return cls(read, close, version, 0, size, size, ranged=False, gzipped=gzipped)


def range_header(start: int, stop: int | None) -> dict[str, str]:
    if start == 0 and stop is None:
        return {}
    return {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}


@dataclass
class Pin:
    """What the first response said of the file. Every later one must agree."""

    version: str | None = None
    size: int | None = None
    gzipped: bool = False

    def hold(self, body: Body | None) -> None:
        if body is None:
            changed = self.size is not None  # Nothing past a known end is asked for, so the file shrank.
        else:
            resized = None not in (self.size, body.size) and self.size != body.size
            changed = resized or self.version not in (None, body.version)
            if not changed:
                self.version, self.size = body.version, self.size if body.size is None else body.size
                self.gzipped = body.gzipped
        if changed:
            raise Fault("it was replaced while being read; start again once nothing is writing to it")


class Download:
    """Reads ranges of a file, keeping a response open while the next range continues it.

    Args:
        fetch: Makes one request for a start and a stop. Returns None if the start is past the end.
        persist: Calls a function until it succeeds or the retries are used up.
        pin: Shared by the downloads that must see the same version.
        ahead_bytes: The least to request. It grows while reads are sequential; 0 requests exact ranges.
    """

    def __init__(
        self,
        fetch: Callable[[int, int | None], Body | None],
        persist: Callable[[Callable[[], bytes]], bytes],
        pin: Pin,
        ahead_bytes: int = 0,
    ) -> None:
        self._pin = pin
        self._fetch, self._persist = fetch, persist
        self._least_ahead = self._ahead = ahead_bytes
        self._body: Body | None = None
        self._offset = 0
        self._process = os.getpid()

    def read(self, start: int, stop: int | None) -> bytes:
        """Return a range, short only at the end of the file. Each piece that arrives renews the retries."""
        pieces = []
        while (stop is None or start < stop) and (self._pin.size is None or start < self._pin.size):
            piece = self._persist(functools.partial(self._piece, start, stop))
            if not piece:
                break
            pieces.append(piece)
            start += len(piece)
        return b"".join(pieces)

    def size(self) -> int:
        """Return the size of the file, reading to its end if the server does not tell."""
        offset = self._offset
        while self._pin.size is None and (piece := self.read(offset, offset + PIECE_BYTES)):
            offset += len(piece)
        return offset if self._pin.size is None else self._pin.size

    def close(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None

    def _piece(self, start: int, stop: int | None) -> bytes:
        try:
            body = self._body if self._reaches(start) else self._request(start, stop)
            if body is None:
                return b""
            while self._offset < start:
                if not self._take(body, start - self._offset):
                    return b""
            return self._take(body, PIECE_BYTES if stop is None else stop - start)
        except BaseException:
            self.close()
            raise

    def _reaches(self, start: int) -> bool:
        body = self._body
        # After a fork the parent still reads from this socket.
        if body is None or self._process != os.getpid() or start < self._offset:
            return False
        near = not body.ranged or start - self._offset <= _SKIP_BYTES
        return near and (body.stop is None or start < body.stop)

    def _request(self, start: int, stop: int | None) -> Body | None:
        sequential = self._offset > 0 and 0 <= start - self._offset <= _SKIP_BYTES
        self._ahead = min(16 * self._ahead, _MOST_AHEAD_BYTES) if sequential else self._least_ahead
        self.close()
        self._process = os.getpid()
        self._body = body = self._fetch(start, None if stop is None else max(stop, start + self._ahead))
        self._pin.hold(body)
        if body is not None:
            if body.start > start or (body.ranged and (body.stop or 0) <= start):
                raise Fault("the server sent another range than the one requested; download the file first")
            self._offset = body.start
        return body

    def _take(self, body: Body, most: int) -> bytes:
        data = body.read(min(most, PIECE_BYTES))
        self._offset += len(data)
        if not data:
            if self._offset < (body.stop or self._pin.size or 0):
                raise Fault("the response was cut short", passing=True)
            self._pin.size = self._offset
        return data


class RemoteFile(io.RawIOBase):
    """A download as a seekable file."""

    def __init__(self, download: Download) -> None:
        self._download = download
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence != os.SEEK_SET:
            offset += self._offset if whence == os.SEEK_CUR else self._download.size()
        if offset < 0:
            raise OSError("cannot seek before the start of a file")  # zipfile counts on this type.
        self._offset = offset
        return offset

    def readinto(self, buffer: Any, /) -> int:
        data = self._read(self._offset + len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read(None)

    def close(self) -> None:
        self._download.close()
        super().close()

    def _read(self, stop: int | None) -> bytes:
        data = self._download.read(self._offset, stop)
        self._offset += len(data)
        return data
