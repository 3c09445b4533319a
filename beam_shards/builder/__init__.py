"""The class that users declare a dataset with, and the checked values that the engine takes from it."""

from beam_shards.builder.declaration import Builder
from beam_shards.builder.spec import Spec

__all__ = ["Builder", "Spec"]
