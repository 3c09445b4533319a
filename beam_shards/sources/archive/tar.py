"""List a tar: 512-byte headers, each followed by its padded data, and then zeros.

A header has the name at 0, the size at 124, a checksum at 148, the type at 156 and, in USTAR, the
name's folder at 345. `tarfile` would take a cut or a bad header for the end of the archive.
"""

import functools
import zlib
from collections.abc import Iterator

from beam_shards.sources.archive.span import Damage, Entry, Span

BLOCK = 512
MOST_EXTENSION_BYTES = 1 << 20

_ZEROS = bytes(BLOCK)
_USUAL_RECORD, _LARGEST_RECORD = 20 * BLOCK, 4 << 20
_EXTENSIONS, _FILES, _NO_EXAMPLE, _NO_DATA = b"xXgLK", b"0\x007", b"5DV", b"123456"
_LINK = "is a link; pack the file itself, as with tar --dereference --hard-dereference"
_SPARSE = "is stored as a sparse file; pack it without --sparse"
_FAULTS = {ord("1"): _LINK, ord("2"): _LINK, ord("S"): _SPARSE}


def is_header(block: bytes) -> bool:
    try:
        stated = _number(block[148:156])
    except ValueError:
        return False
    # Adler-32 adds bytes up ten times as fast as sum(), and exactly for as many as 256.
    total = (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)
    total += 8 * ord(" ") - sum(block[148:156])
    # Some old writers add the bytes as signed ones.
    return len(block) == BLOCK and (stated == total or stated == total - 256 * sum(byte > 127 for byte in block))


def entries(span: Span, at: int = 0, stop: int | None = None) -> Iterator[Entry]:
    """Yield the members whose headers lie from `at` to `stop`, or else to the archive's checked end."""
    start = at
    extended: dict[bytes, bytes] = {}
    while stop is None or at < stop:
        header = span.read(at, BLOCK)
        if header == _ZEROS and stop is None and not extended:
            _check_end(span, at)
            return
        if len(header) < BLOCK:
            raise Damage(f"it stops at byte {at + len(header):,} without a tar's end mark")
        try:
            if not is_header(header):
                raise ValueError
            kind, size = header[156], _number(header[124:136])
            if kind in _EXTENSIONS:
                extended |= _extension(kind, span.part(at + BLOCK, size))
                at += BLOCK + size + -size % BLOCK
                continue
            size = 0 if kind in _NO_DATA else _count(extended.get(b"size", size))
        except ValueError:
            raise Damage(f"there is no valid tar header at byte {at:,}") from None
        if kind == ord("S") and header[482]:  # The map of a sparse file goes on in further blocks.
            at += BLOCK
            while any(span.read(at, BLOCK)[504:505]):
                at += BLOCK
        content = functools.partial(span.part, at + BLOCK, size)
        content()  # Checks the size.
        at += BLOCK + size + -size % BLOCK
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or _name(header)
        if kind not in _NO_EXAMPLE and not name.endswith(b"/"):
            fault = "" if kind in _FILES else _FAULTS.get(kind, "is not a regular file; pack the archive without it")
            if extended and any(key.startswith(b"GNU.sparse.") for key in extended):
                fault = _SPARSE
            yield Entry(name.decode(errors="surrogateescape"), size, start, at, content, fault)
        start, extended = at, {}


def _number(field: bytes) -> int:
    if field[:1] == b"\x80":  # GNU's form for 8 GB and more.
        return int.from_bytes(field[1:])
    return _count(int(field.partition(b"\0")[0].strip() or b"0", 8))


def _count(value: bytes | int) -> int:
    if (number := int(value)) < 0:
        raise ValueError
    return number


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _extension(kind: int, content: Span) -> dict[bytes, bytes]:
    """Read what a GNU or PAX header says of the next member. PAX has lines of `<length> <key>=<value>`."""
    if (content.size or 0) > MOST_EXTENSION_BYTES:
        raise Damage(f"a header claims {content.size:,} bytes, past the limit of {MOST_EXTENSION_BYTES >> 20} MB")
    data = content.read(0, MOST_EXTENSION_BYTES)
    if kind == ord("L"):
        return {b"path": data.partition(b"\0")[0]}
    found, at = {}, 0
    while kind in b"xX" and at < len(data) and data[at]:
        space = data.index(b" ", at)
        at += int(data[at:space])
        if at <= space or data[at - 1 : at] != b"\n":
            raise ValueError
        key, _, found[key] = data[space + 1 : at - 1].partition(b"=")
    return found


def _check_end(span: Span, end: int) -> None:
    """Make sure that zeros are the end mark, and not a hole. This reads a stream up to its checksum too."""
    size = end
    for chunk in span.chunks(end):
        if chunk.count(0) < len(chunk):
            raise Damage(f"data follows the end mark at byte {end:,}, as when tars are joined with cat")
        size += len(chunk)
        if size - end > 2 * _LARGEST_RECORD:
            break
    # A writer pads to a whole record: the usual one, or a power of two.
    if size - end > 2 * BLOCK + max(_USUAL_RECORD, min(size & -size, _LARGEST_RECORD)):
        raise Damage(f"it has only zeros from byte {end:,}, like an unfinished download")
