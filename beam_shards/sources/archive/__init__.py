"""The members of tar and zip files."""

from beam_shards.sources.archive.source import Archive

__all__ = ["Archive"]
