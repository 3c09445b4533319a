"""Datasets of Hugging Face's `datasets` library."""

from beam_shards.sources.hugging_face.source import HuggingFace

__all__ = ["HuggingFace"]
