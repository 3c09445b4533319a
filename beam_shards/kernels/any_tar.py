"""The members of a tar that any program wrote. `kernels.tar` has the layout of a header.

A name is the header's, after its prefix if the header is USTAR. A member of type "L" (GNU) holds the
name of the next one instead, and one of type "x" (PAX) holds lines `<length> <keyword>=<value>\\n`, of
which `path`, `size` and `GNU.sparse.*` matter. A size with its top bit set is binary. The header of a
sparse file, type "S", goes on in further blocks. Blocks of zeros end an archive, and another may follow.
"""

from beam_shards.kernels.bounds import MALFORMED, RAN_OUT, TOO_LARGE
from beam_shards.kernels.machine import (
    Bytes,
    Ints,
    OutBytes,
    OutTable,
    brief_kernel,
    helper,
    kernel,
    load8,
    memcpy,
    store8,
)
from beam_shards.kernels.tar import BLOCK

ROW, KEY_START, DOT, NAME_STOP, START, STOP, IS_FILE = range(7)
"""The columns of a table of members. The key, the dot and the field are places in the names."""

CLOSED, FOUND, HOLLOW = 3, 4, 5
"""Further endings: a block of zeros, a member whose headers are all there, and more zeros than any padding."""

MOST_PADDING_BYTES = 4 << 20
"""A writer fills up its last record after the two blocks of the end mark, and none has larger records."""

_SLASH, _DOT, _UNDERSCORE, _SPACE = b"/._ "
_FILE, _CONTIGUOUS, _HARD_LINK, _LINK, _PIPE, _SPARSE = b"07126S"
_LONG_NAME, _LONG_LINK, _PAX, _OLD_PAX, _GLOBAL_PAX = b"LKxXg"
_PATH, _SIZE, _OF_SPARSE, _SPARSE_NAME = map(tuple, (b"path=", b"size=", b"GNU.sparse.", b"GNU.sparse.name="))
_USTAR, _MAC = tuple(b"ustar\0"), tuple(b"__MACOSX/")


@helper
def _begins(data: Bytes, at: int, stop: int, word: tuple[int, ...]) -> bool:
    same = 0
    while same < len(word) and at + same < stop and load8(data, at + same) == word[same]:
        same += 1
    return same == len(word)


@helper
def _digits(data: Bytes, at: int, stop: int, base: int) -> tuple[int, int]:
    """Return the number that begins here, after any spaces, and where it ends."""
    while at < stop and load8(data, at) == _SPACE:
        at += 1
    value = 0
    while at < stop and 48 <= load8(data, at) < 48 + base:
        value = min(value * base + load8(data, at) - 48, 1 << 56)
        at += 1
    return value, at


@helper
def _number(data: Bytes, at: int, stop: int, base: int) -> int:
    """Return the number that fills a field, up to any zero byte; -1 if something else is there."""
    value, at = _digits(data, at, stop, base)
    while at < stop and load8(data, at) == _SPACE:
        at += 1
    return -1 if at < stop and load8(data, at) else value


@helper
def _size(data: Bytes, header: int) -> int:
    if load8(data, header + 124) != 0x80:
        return _number(data, header + 124, header + 136, 8)
    value = 0
    for at in range(header + 125, header + 136):
        value = min(value << 8 | load8(data, at), 1 << 48)
    return value


@helper
def _check(data: Bytes, header: int) -> int:
    """Say whether a block is a header (FOUND), zeros (CLOSED) or neither."""
    total, high = 0, 0
    for place in range(BLOCK):
        total += load8(data, header + place)
        high += load8(data, header + place) >> 7
    if not total:
        return CLOSED
    for place in range(148, 156):
        total += _SPACE - load8(data, header + place)
    # Old tars add signed bytes. Noise adds up to about 0 that way, so no digits must not pass for that sum.
    checksum = _number(data, header + 148, header + 156, 8)
    return FOUND if checksum > 0 and checksum in (total, total - 256 * high) else MALFORMED


@helper
def _text_stop(data: Bytes, at: int, stop: int) -> int:
    while at < stop and load8(data, at):
        at += 1
    return at


@helper
def _read_pax(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """Return the span of the name, the size or -1, and whether the file is sparse; -1 for that if malformed."""
    name_start, name_stop, size, sparse, is_final = 0, 0, -1, 0, False
    while at < stop and load8(data, at):
        length, space = _digits(data, at, stop, 10)
        keyword, at = space + 1, at + length
        if at > stop or at < keyword + 2 or load8(data, at - 1) != 10:
            return 0, 0, -1, -1
        if _begins(data, keyword, at, _PATH) and not is_final:
            name_start, name_stop = keyword + len(_PATH), at - 1
        elif _begins(data, keyword, at, _SIZE):
            size = _number(data, keyword + len(_SIZE), at - 1, 10)
            if size < 0:
                return 0, 0, -1, -1
        elif _begins(data, keyword, at, _OF_SPARSE):
            sparse = 1
            if _begins(data, keyword, at, _SPARSE_NAME):  # Its `path` is made up.
                name_start, name_stop, is_final = keyword + len(_SPARSE_NAME), at - 1, True
    return name_start, name_stop, size, sparse


@helper
def _put_name(data: Bytes, header: int, long_start: int, long_stop: int, names: OutBytes, at: int) -> int:
    if long_start == long_stop:
        long_start, long_stop = header, _text_stop(data, header, header + 100)
        if load8(data, header + 345) and _begins(data, header + 257, header + BLOCK, _USTAR):
            size = _text_stop(data, header + 345, header + 500) - header - 345
            memcpy(names, at, data, header + 345, size)
            store8(names, at + size, _SLASH)
            at += size + 1
    memcpy(names, at, data, long_start, long_stop - long_start)
    return at + long_stop - long_start


@helper
def _read_member(data: Bytes, at: int, stop: int, names: OutBytes, used: int) -> tuple[int, int, int, int, int]:
    long_start, long_stop, long_size, sparse, announced = 0, 0, -1, 0, False
    while at + BLOCK <= stop:
        header, at = at, at + BLOCK
        ending, kind, size = _check(data, header), load8(data, header + 156), _size(data, header)
        if ending == CLOSED and not announced:
            return CLOSED, header, 0, 0, used
        if ending != FOUND or size < 0:
            return MALFORMED, header, 0, 0, used
        if kind not in (_LONG_NAME, _LONG_LINK, _PAX, _OLD_PAX, _GLOBAL_PAX):
            goes_on = kind == _SPARSE and load8(data, header + 482) != 0
            while goes_on and at + BLOCK <= stop:
                goes_on, at = load8(data, at + 504) != 0, at + BLOCK
            if goes_on:
                break
            # Links, devices, folders and pipes have no content.
            size = 0 if _HARD_LINK <= kind <= _PIPE else size if long_size < 0 else long_size
            name_stop = _put_name(data, header, long_start, long_stop, names, used)
            return FOUND, at, size, _SPARSE if sparse else kind, name_stop
        start, at = at, at + size + -size % BLOCK
        if at <= stop and kind == _LONG_NAME:
            long_start, long_stop, announced = start, _text_stop(data, start, start + size), True
        elif at <= stop and kind in (_PAX, _OLD_PAX):
            name_start, name_stop, stated_size, stated_sparse = _read_pax(data, start, start + size)
            if stated_sparse < 0:
                return MALFORMED, header, 0, 0, used
            if name_start < name_stop:
                long_start, long_stop = name_start, name_stop
            long_size, sparse, announced = long_size if stated_size < 0 else stated_size, sparse | stated_sparse, True
    return RAN_OUT, at + BLOCK, 0, 0, used


@brief_kernel
def read_member(data: Bytes, name: OutBytes) -> tuple[int, int, int, int, int]:
    """Read the first member's headers. Return the ending, a place, and the member's size, type and length of name.

    The place is that of the content if FOUND, and of the block at issue if CLOSED or MALFORMED. If the
    bytes RAN_OUT, it is how many it takes to get further. `name` needs as many bytes as `data`.
    """
    return _read_member(data, 0, len(data), name, 0)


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
        if closed or _begins(names, start, stop, _MAC):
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
        at, stop, zeros = starts[row], stops[row], 0
        while at + BLOCK <= stop:
            ending, start, size, kind, name_stop = _read_member(data, at, stop, names, used)
            if ending == MALFORMED:
                return count, MALFORMED
            if max(size, start - at) > most_bytes:
                return count, TOO_LARGE
            zeros = zeros + BLOCK if ending == CLOSED else 0
            if zeros > 2 * BLOCK + MOST_PADDING_BYTES:
                return count, HOLLOW
            at = start + BLOCK if ending == CLOSED else start + size + -size % BLOCK
            is_file = kind in (_FILE, 0, _CONTIGUOUS)
            if ending == FOUND and (is_file or kind in (_HARD_LINK, _LINK, _SPARSE)):
                key_start, dot = _split_name(names, used, name_stop)
                if dot >= 0:
                    members[ROW, count], members[IS_FILE, count] = row, is_file
                    members[KEY_START, count], members[DOT, count] = key_start, dot
                    members[NAME_STOP, count] = name_stop
                    members[START, count], members[STOP, count] = start, start + size
                    count, used = count + 1, name_stop
    return count, RAN_OUT if ending == FOUND else ending
