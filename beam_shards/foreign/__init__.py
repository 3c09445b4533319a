"""Anyone's shards: TFRecord, tar and RecordIO files that have no manifest.

`files` finds them, and `scan` reads one from start to end by its `Layout`. Indexed datasets, streams
and the `Shards` source all rest on that one scan.
"""
