"""Columns to `tf.train.Example` messages and back.

The encoding is canonical: entries in the order of their names' bytes, one packed run to a list,
nothing for a missing value. So equal examples have equal bytes, which the content hash rests on.
"""

from collections.abc import Mapping

import numpy as np

from beam_shards import kernels
from beam_shards.errors import CorruptDataError, SchemaError
from beam_shards.features.base import Feature, Wire
from beam_shards.ragged import Flags, Ints, Ragged, offsets_of

KINDS = {Wire.BYTES: 1, Wire.STRINGS: 1, Wire.FLOATS: 2, Wire.INTS: 3}


def wire_names(schema: Mapping[str, Feature]) -> list[tuple[str, Wire]]:
    return [(name + suffix, wire) for name, feature in schema.items() for suffix, wire in feature.wires.items()]


def encode(schema: Mapping[str, Feature], columns: Mapping[str, Ragged]) -> Ragged:
    """Return the messages, each with room around it for TFRecord's framing, which then needs no copy."""
    code, head, tail = kernels.example, kernels.tfrecord.HEAD_BYTES, kernels.tfrecord.TAIL_BYTES
    wired = (column for name, feature in schema.items() for column in feature.to_wires(columns[name]))
    entries = {
        name.encode(): (KINDS[wire], *_list_bodies(wire, column))
        for (name, wire), column in zip(wire_names(schema), wired, strict=True)
    }
    sizes = np.zeros(len(columns[next(iter(schema))]), np.int64)
    for label, (_, wrap, body) in entries.items():
        code.add_entry_sizes(body.starts, body.stops, body.present, len(label), wrap, sizes)
    offsets = np.empty(len(sizes) + 1, np.int64)
    code.place_examples(sizes, head + tail, offsets)
    out, cursors = np.empty(offsets[-1], np.uint8), offsets[:-1] + head
    code.begin_examples(sizes, out, cursors)
    for label in sorted(entries):
        kind, wrap, body = entries[label]
        code.write_entries(*body.spans, body.present, np.frombuffer(label, np.uint8), kind, wrap, out, cursors)
    return Ragged(out, offsets[:-1] + head, cursors)


def _list_bodies(wire: Wire, column: Ragged) -> tuple[int, Ragged]:
    """Return when a row needs the head of a run, and each row's bytes."""
    if wire is Wire.STRINGS:
        strings = column.flat()
        runs = Ragged.join(b"\x0a", _varints(Ragged.of_rows(strings.lengths)), strings)
        offsets = offsets_of(runs.lengths)[offsets_of(column.lengths)]
        return kernels.example.NEVER, Ragged.of_offsets(runs.values, offsets, column.present)
    wrap = kernels.example.ALWAYS if wire is Wire.BYTES else kernels.example.UNLESS_EMPTY
    return wrap, _varints(column) if wire is Wire.INTS else column


def _varints(column: Ragged) -> Ragged:
    out = np.empty(10 * column.lengths.sum(), np.uint8)
    offsets = np.empty(len(column) + 1, np.int64)
    kernels.example.pack_varints(*column.spans, out, offsets)
    return Ragged.of_offsets(out, offsets, column.present)


class Parsed:
    """Every Feature of some messages, in order, with one array for each thing known of them.

    Each step of a FeatureList is a Feature. Feature i has `runs[first_runs[i]:first_runs[i + 1]]`.
    """

    def __init__(self, payloads: Ragged, features_a_row: int = 8) -> None:
        code = kernels.example
        room = run_room = len(payloads) * features_a_row
        while True:
            table, runs = np.empty((6, room + 1), np.int64), np.empty((2, run_room), np.int64)
            count, run_count = code.parse(*payloads.spans, table, runs)
            if count < 0:
                raise CorruptDataError("a record is not a tf.train.Example")
            if count <= room and run_count <= run_room:
                break
            room, run_room = count, run_count
        table[code.FIRST_RUN, count] = run_count
        self.row_count, self._table, self._runs = len(payloads), table, runs
        self.rows, self.steps, self.kinds = (table[column, :count] for column in (code.ROW, code.STEP, code.KIND))
        self.names = Ragged(payloads.values, table[code.NAME_START, :count], table[code.NAME_STOP, :count])
        self.first_runs = table[code.FIRST_RUN, : count + 1]
        self.runs = Ragged(payloads.values, runs[0, :run_count], runs[1, :run_count])

    def column(self, features: Ints, wire: Wire) -> Ragged:
        """Return the values of one Feature for each row: -1 for none, and a FeatureList's last step for all."""
        ranges, present = np.empty((2, len(features)), np.int64), np.empty(len(features), bool)
        if not kernels.example.select(features, self._table, KINDS[wire], ranges, present):
            raise SchemaError(f"is not {wire.value} in every record")
        return self.lists(ranges[0], ranges[1], wire, present)

    def lists(self, starts: Ints, stops: Ints, wire: Wire, present: Flags | None = None) -> Ragged:
        """Return a row of values for each range of Features, which must all be of this wire's kind."""
        rows = Ragged(self.runs, self.first_runs[starts], self.first_runs[stops], present)
        if wire is Wire.STRINGS:
            return rows
        spans, is_list = np.empty((2, len(rows)), np.int64), wire is not Wire.BYTES
        if kernels.example.single_runs(rows.starts, rows.stops, rows.present, self._runs, is_list, spans):
            data = Ragged(self.runs.values, spans[0], spans[1], rows.present)
        elif is_list:  # Runs of numbers, laid end to end, are one run.
            data = Ragged.of_offsets(rows.flat().flat(), offsets_of(rows.sizes), rows.present)
        else:
            raise SchemaError(f"is not {wire.value} in every record")
        return _integers(data) if wire is Wire.INTS else data.view(np.float32) if is_list else data


def _integers(runs: Ragged) -> Ragged:
    out, offsets = np.empty(runs.lengths.sum(), np.int64), np.empty(len(runs) + 1, np.int64)
    if not kernels.example.unpack_varints(*runs.spans, out, offsets):
        raise CorruptDataError("a record's list of integers is cut short")
    return Ragged.of_offsets(out, offsets, runs.present)


def decode(schema: Mapping[str, Feature], payloads: Ragged) -> dict[str, Ragged]:
    """Return the schema's columns. Other features in the messages are passed over."""
    wires = wire_names(schema)
    parsed = Parsed(payloads, len(wires))
    names = sorted(name for name, _ in wires)
    found = dict(zip(names, parsed.names.locate(names, parsed.rows, len(payloads)), strict=True))
    columns = {}
    for name, feature in schema.items():
        try:
            parts = [parsed.column(found[name + suffix], wire) for suffix, wire in feature.wires.items()]
            columns[name] = feature.from_wires(*parts)
        except SchemaError as error:
            raise SchemaError(f"{name!r} {error}") from None
    return columns
