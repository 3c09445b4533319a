"""The members of a tar that any program wrote. `kernels.tar` has the layout of a header.

A name is the header's, after its prefix if the header is USTAR. A member of type "L" (GNU) holds the
name of the next one instead, and one of type "x" (PAX) holds lines `<length> <keyword>=<value>\\n`, of
which `path` and `size` matter. A size with its top bit set is binary. Blocks of zeros end an archive,
and another may follow.
"""

from beam_shards.kernels.bounds import MALFORMED, RAN_OUT, TOO_LARGE
from beam_shards.kernels.machine import Bytes, Ints, OutBytes, OutTable, helper, kernel, load8, load32, memcpy, store8
from beam_shards.kernels.tar import BLOCK

ROW, KEY_START, DOT, NAME_STOP, START, STOP, IS_FILE = range(7)
"""The columns of a table of members. The key, the dot and the field are places in the names."""

CLOSED = 3
"""The bytes ran out after a block of zeros."""

_SLASH, _DOT, _UNDERSCORE, _SPACE, _EQUALS = b"/._ ="
_FILE, _CONTIGUOUS, _HARD_LINK, _LINK, _SPARSE, _LONG_NAME, _LONG_LINK, _PAX, _OLD_PAX = b"0712SLKxX"
_PATH, _SIZE, _GNU, _USTA, _MAC = (
    int.from_bytes(word, "little") for word in (b"path", b"size", b"GNU.", b"usta", b"__MA")
)


@helper
def _number(data: Bytes, at: int, stop: int, base: int) -> tuple[int, int]:
    """Return the number that begins here, after any spaces, and where it ends."""
    while at < stop and load8(data, at) == _SPACE:
        at += 1
    value = 0
    while at < stop and 48 <= load8(data, at) < 48 + base:
        value = min(value * base + load8(data, at) - 48, 1 << 56)
        at += 1
    return value, at


@helper
def _size(data: Bytes, header: int) -> int:
    if load8(data, header + 124) < 0x80:
        return _number(data, header + 124, header + 136, 8)[0]
    value = 0
    for at in range(header + 125, header + 136):
        value = min(value << 8 | load8(data, at), 1 << 48)
    return value


@helper
def _text_stop(data: Bytes, at: int, stop: int) -> int:
    while at < stop and load8(data, at):
        at += 1
    return at


@helper
def _read_pax(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """Return the span of the path, the size or -1, and whether the file is sparse; -1 for that if malformed."""
    path_start, path_stop, size, sparse = 0, 0, -1, 0
    while at < stop and load8(data, at):
        length, space = _number(data, at, stop, 10)
        end = at + length
        if end > stop or end < space + 3 or load8(data, end - 1) != 10:
            return 0, 0, -1, -1
        if end - space > 6:
            word, assigns = load32(data, space + 1), load8(data, space + 5) == _EQUALS
            if word == _PATH and assigns:
                path_start, path_stop = space + 6, end - 1
            elif word == _SIZE and assigns:
                size = _number(data, space + 6, end, 10)[0]
            elif word == _GNU and load8(data, space + 5) == 115:  # GNU.sparse
                sparse = 1
        at = end
    return path_start, path_stop, size, sparse


@helper
def _put_name(data: Bytes, header: int, long_start: int, long_stop: int, names: OutBytes, at: int) -> int:
    if long_start == long_stop:
        long_start, long_stop = header, _text_stop(data, header, header + 100)
        if load32(data, header + 257) == _USTA and not load8(data, header + 262) and load8(data, header + 345):
            size = _text_stop(data, header + 345, header + 500) - header - 345
            memcpy(names, at, data, header + 345, size)
            store8(names, at + size, _SLASH)
            at += size + 1
    memcpy(names, at, data, long_start, long_stop - long_start)
    return at + long_stop - long_start


@helper
def _split_name(names: OutBytes, start: int, stop: int) -> tuple[int, int]:
    """Put the field in lower case. Return where the key starts and its dot; -1 for that if it is no example's."""
    while stop - start > 2 and load8(names, start) == _DOT and load8(names, start + 1) == _SLASH:
        start += 2
    dot, first_slash, last_part = -1, stop, start
    for at in range(start, stop):
        if load8(names, at) == _SLASH:
            dot, first_slash, last_part = -1, min(first_slash, at), at + 1
        elif load8(names, at) == _DOT and dot < 0:
            dot = at
    if dot <= last_part or dot == stop - 1:
        return start, -1
    if first_slash - start >= 4 and load8(names, start) == load8(names, start + 1) == _UNDERSCORE:
        closed = load8(names, first_slash - 1) == load8(names, first_slash - 2) == _UNDERSCORE
        if closed or (first_slash - start == 8 and first_slash < stop and load32(names, start) == _MAC):
            return start, -1  # __meta__ and the like, or __MACOSX.
    for at in range(dot, stop):
        if 65 <= load8(names, at) <= 90:
            store8(names, at, load8(names, at) + 32)
    return start, dot


@kernel
def list_members(
    data: Bytes, starts: Ints, stops: Ints, most_bytes: int, members: OutTable, names: OutBytes
) -> tuple[int, int]:
    """List the members that belong to examples. Return how many, and why the last span ended.

    `members` needs a place for each block, and `names` as many bytes as the spans. The last member
    may run past its span.
    """
    count, used, ending = 0, 0, RAN_OUT
    for row in range(len(starts)):
        at, stop = starts[row], stops[row]
        long_start, long_stop, long_size, sparse = 0, 0, -1, 0
        while at + BLOCK <= stop:
            header, total, high, own = at, 0, 0, 0
            for place in range(BLOCK):
                total += load8(data, header + place)
                high += load8(data, header + place) >> 7
            at += BLOCK
            ending = RAN_OUT if total else CLOSED
            if not total:
                continue
            for place in range(148, 156):
                own += load8(data, header + place) - _SPACE
            checksum = _number(data, header + 148, header + 156, 8)[0]
            if checksum != total - own and checksum != total - own - 256 * high:  # Old tars add signed bytes.
                return count, MALFORMED
            kind = load8(data, header + 156)
            describes = kind in (_LONG_NAME, _LONG_LINK, _PAX, _OLD_PAX)
            size = long_size if long_size >= 0 and not describes else _size(data, header)
            size = 0 if _HARD_LINK <= kind <= 54 else size  # Links, devices, folders and pipes have no content.
            if size > most_bytes:
                return count, TOO_LARGE
            start, at = at, at + size + -size % BLOCK
            if describes:
                if at <= stop and kind == _LONG_NAME:
                    long_start, long_stop = start, _text_stop(data, start, start + size)
                elif at <= stop and kind != _LONG_LINK:
                    long_start, long_stop, long_size, sparse = _read_pax(data, start, start + size)
                    if sparse < 0:
                        return count, MALFORMED
                continue
            is_file = kind in (_FILE, 0, _CONTIGUOUS)
            if is_file or kind in (_HARD_LINK, _LINK, _SPARSE):
                name_stop = _put_name(data, header, long_start, long_stop, names, used)
                key_start, dot = _split_name(names, used, name_stop)
                if dot >= 0:
                    members[ROW, count], members[IS_FILE, count] = row, is_file and not sparse
                    members[KEY_START, count], members[DOT, count], members[NAME_STOP, count] = (
                        key_start,
                        dot,
                        name_stop,
                    )
                    members[START, count], members[STOP, count] = start, start + size
                    count, used = count + 1, name_stop
            long_start, long_stop, long_size, sparse = 0, 0, -1, 0
    return count, ending
