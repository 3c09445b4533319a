"""Parquet files, planned from their footers."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from beam_shards import storage
from beam_shards.batch import BATCH_ROWS, batch_bytes
from beam_shards.errors import InputError
from beam_shards.features.base import Feature
from beam_shards.features.infer import from_arrow
from beam_shards.sources.arrow import plain_column, read_copy, write_copies
from beam_shards.sources.arrow_text import without_invalid_text
from beam_shards.sources.base import UNIT_BYTES
from beam_shards.sources.lines import Extent
from beam_shards.sources.pieces import Cut
from beam_shards.sources.rows import Rows, numbered_places
from beam_shards.sources.table.base import Format, Part
from beam_shards.sources.table.settings import Settings
from beam_shards.sources.text_stream import codec_of, expand
from beam_shards.storage.listing import File

_MOST_SHARES = 4
"""Arrow cannot start inside a row group, so a unit that has a part of one decodes the rows before it too.
Only rows that name files are worth more pieces than this."""

_ENOUGH_PIECES = 32
"""A row group is read a batch at a time, so only idle workers are a reason to share it. These many keep them busy."""

_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


class _Group(NamedTuple):
    """A row group. `size` is a guess at its bytes in memory."""

    rows: int
    size: int
    columns: int


class _Footer(NamedTuple):
    """`nulls` are the columns known to have some; `doubts` give the row groups where others may."""

    schema: Any
    groups: list[_Group]
    nulls: set[str]
    doubts: dict[str, list[int]]
    compressed: bool


class Parquet(Format):
    """An extent's `start` and `stop` count rows from the first of its row groups. A copy has no layout."""

    @cached_property
    def _footers(self) -> dict[File, _Footer]:
        return self.for_each_file(self._footer)

    def _footer(self, file: File) -> _Footer:
        with _open(file.name, file.path) as (reader, compressed):
            schema, metadata = reader.schema_arrow, reader.metadata
            leaves = [path[0] for path in reader.reader.column_paths]
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"{file.name}: two columns have the same name; write it with different ones")
        footer = _Footer(schema, [], set(), {}, compressed)
        for number in range(metadata.num_row_groups):
            group, size, without_nulls = metadata.row_group(number), 0, set()
            for place, name in enumerate(leaves):
                if not self.settings.reads(name):
                    without_nulls.add(name)
                    continue
                chunk = group.column(place)
                statistics = chunk.statistics
                size += _bytes_in_memory(chunk, statistics)
                counted = statistics is not None and statistics.has_null_count
                if not schema.field(name).nullable or (counted and not statistics.null_count):
                    without_nulls.add(name)
                elif counted and chunk.path_in_schema == name:
                    footer.nulls.add(name)
            # A nested column's count takes in empty lists and inner nulls, so only its values can tell.
            for name in set(leaves) - without_nulls - footer.nulls:
                footer.doubts.setdefault(name, []).append(number)
            footer.groups.append(_Group(group.num_rows, max(size, group.num_rows), len(leaves)))
        return footer

    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for footer in self._footers.values() for name in footer.schema.names))

    def hints(self) -> dict[str, Feature]:
        filled = [footer for footer in self._footers.values() if any(group.rows for group in footer.groups)]
        hints = {}
        for name in filter(self.settings.keeps, self.columns()):
            kinds = [footer.schema.field(name).type for footer in filled if name in footer.schema.names]
            if (kind := _widest(kinds)) is None:
                continue
            optional = len(kinds) < len(filled) or any(name in footer.nulls for footer in filled)
            if feature := from_arrow(kind, optional or self._finds_null(name)):
                hints[name] = feature
        return hints

    def _finds_null(self, name: str) -> bool:
        for file, footer in self._footers.items():
            if groups := footer.doubts.get(name):
                step = min(_batch_rows(footer.groups[number]) for number in groups)
                with _open(file.name, file.path) as (reader, _):
                    if any(b.column(0).null_count for b in reader.iter_batches(step, groups, [name])):
                        return True
        return False

    def bytes_of(self, file: File) -> int:
        return sum(group.size for group in self._footers[file].groups)

    def follows(self, extent: Extent) -> bool:
        return extent.start > 0

    def cut(self, file: File, cut: Cut) -> Iterator[Part]:
        footer = self._footers[file]
        total = self.bytes_of(file)
        share = max(cut.most_bytes, min(UNIT_BYTES, total // _MOST_SHARES + 1), total // _ENOUGH_PIECES)
        row = 0
        for numbers in _runs(footer, cut):
            groups = [footer.groups[number] for number in numbers]
            rows, size = sum(group.rows for group in groups), sum(group.size for group in groups)
            weight = size + rows * cut.row_bytes
            whole = Extent(file.name, file.path, stop=rows, row=row)
            layout = {"groups": numbers, "step": min(map(_batch_rows, groups))}
            count = min(rows, -(-weight // cut.most_bytes) if cut.row_bytes else min(-(-size // share), _MOST_SHARES))
            if footer.compressed or (count > _MOST_SHARES and size * count > _MOST_SHARES * UNIT_BYTES):
                yield from self._copy(whole, layout, cut)
            else:
                for start, stop in itertools.pairwise(rows * n // count for n in range(count + 1)):
                    yield Part(whole._replace(start=start, stop=stop, row=row + start), weight // count, layout)
            row += rows

    def _copy(self, whole: Extent, layout: dict[str, Any], cut: Cut) -> Iterator[Part]:
        """Read row groups once, and copy them to Arrow streams that need no decoding."""
        step = min(layout["step"], max(1, cut.most_bytes // max(cut.row_bytes, 1)))
        batches = (batch for _, batch in _decoded(self.settings, whole, layout | {"step": step}, threads=True))
        row = whole.row
        copies = write_copies(batches, cut, lambda batch: batch.get_total_buffer_size() + len(batch) * cut.row_bytes)
        for path, rows, weight, _ in copies:
            yield Part(whole._replace(path=path, stop=rows, row=row), max(weight, rows))
            row += rows

    def _batches(self, extent: Extent, layout: dict[str, Any]) -> Iterator[Any]:
        stop = extent.stop or 0
        batches = self.bookmark.take((extent.path, layout, extent.start)) or _decoded(self.settings, extent, layout)
        for at, batch in batches:
            if at + len(batch) > extent.start:
                yield batch[max(extent.start - at, 0) : stop - at]
            if at + len(batch) >= stop:
                self.bookmark.leave((extent.path, layout, stop), itertools.chain([(at, batch)], batches))
                return
        raise _too_short(extent)

    def read(self, extent: Extent, layout: dict[str, Any] | None) -> Iterator[Rows]:
        row = extent.row
        for batch in read_copy(extent.path, extent.stop or 0) if layout is None else self._batches(extent, layout):
            sound, faults = without_invalid_text(batch)
            columns = dict(zip(batch.schema.names, map(plain_column, sound), strict=True))
            ids = columns.get(self.settings.key)
            yield Rows(extent.name, row, len(batch), columns, faults, numbered_places(f"{extent.name}, row", row), ids)
            row += len(batch)


def _decoded(
    settings: Settings, extent: Extent, layout: dict[str, Any], threads: bool = False
) -> Iterator[tuple[int, Any]]:
    """Yield the batches of some whole row groups, each with the number of rows before it.

    A method would keep its reader alive, and so the bookmark that holds it: each unit would leave a row group behind.
    """
    with _open(extent.name, extent.path) as (reader, _):
        leaves = [n for n, path in enumerate(reader.reader.column_paths) if settings.reads(path[0])]
        at = 0
        try:
            # By number, since a name with a dot would be taken for a path into a struct.
            for batch in reader.reader.iter_batches(layout["step"], layout["groups"], leaves, threads):
                yield at, batch
                at += len(batch)
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                _refuse_invalid_dictionary(reader, extent, layout, leaves)
            raise
        if at < (extent.stop or 0):
            raise _too_short(extent)


def _refuse_invalid_dictionary(reader: Any, extent: Extent, layout: dict[str, Any], leaves: list[int]) -> None:
    """Name the column whose dictionary Arrow refuses. It gives none of that row group's rows, to reject just some."""
    for group, leaf in itertools.product(layout["groups"], leaves):
        try:
            for _ in reader.reader.iter_batches(layout["step"], [group], [leaf], False):
                pass
        except pa.ArrowInvalid:
            first = sum(reader.metadata.row_group(number).num_rows for number in range(group))
            last = first + reader.metadata.row_group(group).num_rows - 1
            raise InputError(
                f"{extent.name}, rows {first} to {last}: a category of {reader.reader.column_paths[leaf][0]!r} "
                "is not valid UTF-8; repair it, or leave the column out with columns="
            ) from None


def _too_short(extent: Extent) -> InputError:
    return InputError(f"{extent.name} has fewer rows than its footer said; write the file again")


@contextlib.contextmanager
def _open(name: str, path: str) -> Iterator[tuple[Any, bool]]:
    """Give a reader, and whether the file as a whole had to be expanded for it."""
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(storage.at(path).open(path))
        codec = codec_of(storage.at(path).read(path, 0, 4))
        if codec:
            packed, file = file, stack.enter_context(tempfile.TemporaryFile())
            file.writelines(expand(packed, codec, path))
        try:
            # Without a buffer size, Arrow holds a whole row group's compressed bytes.
            reader = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
            yield reader, bool(codec)
        except UnicodeDecodeError as error:
            raise InputError(
                f"{name}: the column name {bytes(error.object)!r:.80} is not valid UTF-8; "
                "write the file again with another name"
            ) from None
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError):
                raise
            raise InputError(
                f"{name} cannot be read as Parquet ({str(error).strip()}); write or download it again"
            ) from None


def _bytes_in_memory(chunk: Any, statistics: Any) -> int:
    """Guess a column chunk's decoded size, which a dictionary can make far larger than its stored one."""
    width = _VALUE_BYTES.get(chunk.physical_type, 8)
    if chunk.physical_type == "BYTE_ARRAY" and statistics is not None and statistics.has_min_max:
        width += min(len(statistics.min_raw), len(statistics.max_raw))
    return int(max(chunk.total_uncompressed_size, chunk.num_values * width))


def _batch_rows(group: _Group) -> int:
    return min(max(batch_bytes(group.columns) * group.rows // max(group.size, 1), 1), BATCH_ROWS)


def _runs(footer: _Footer, cut: Cut) -> Iterator[list[int]]:
    """Gather neighbouring row groups up to the size of a piece. A compressed file is opened once."""
    numbers: list[int] = []
    total = 0
    for number, (rows, size, _) in enumerate(footer.groups):
        weight = size + rows * cut.row_bytes
        if numbers and total + weight > cut.most_bytes and not footer.compressed:
            yield numbers
            numbers, total = [], 0
        if rows:
            numbers.append(number)
            total += weight
    if numbers:
        yield numbers


def _widest(kinds: list[Any]) -> Any:
    """Return the type that holds all of these, if there is one."""
    plain = dict.fromkeys(kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds)
    try:
        schemas = [pa.schema([("column", kind)]) for kind in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0] if kinds else None
    except pa.ArrowException:
        return None
