"""Somebody else's shards in another format. `beam-shards info PATTERN` shows first what they hold."""

from typing import Any

import beam_shards as bs

SINKS = {"tfrecord": bs.TFRecord(), "tar": bs.Tar(), "recordio": bs.RecordIO()}


class Converted(bs.Builder):
    """Every field of some TFRecord, tar or RecordIO shards, in their order."""

    pattern: str
    format: str = "tar"

    shuffle = False

    @property
    def sources(self) -> Any:
        return bs.Shards(self.pattern)

    @property
    def sinks(self) -> Any:
        return [SINKS[self.format]]
