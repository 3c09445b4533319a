"""tfx-bsl's C++ encoder of Arrow batches, in a process pool."""

import pyarrow as pa
import tensorflow as tf
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

from benchmarks import parallel
from benchmarks.parallel import RowGroup


def rows(source: str, out: str) -> None:
    parallel.write_shards(_write, parallel.row_groups(source), out, ".tfrecord")


def _write(path: str, group: RowGroup) -> None:
    encoder = RecordBatchToExamplesEncoder()
    with tf.io.TFRecordWriter(path) as writer:
        for batch in group.read().to_batches(2000):
            lists = pa.RecordBatch.from_arrays(list(map(_as_lists, batch.columns)), batch.schema.names)
            for record in encoder.encode(lists):
                writer.write(record)


def _as_lists(column: pa.Array) -> pa.Array:
    """The encoder takes only lists of int64, float32 or bytes."""
    if pa.types.is_list(column.type):
        return column.cast(pa.large_list(pa.int64()))
    if pa.types.is_string(column.type):
        column = column.cast(pa.large_binary())
    return pa.LargeListArray.from_arrays(pa.arange(0, len(column) + 1), column)
