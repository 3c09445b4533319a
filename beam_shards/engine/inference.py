"""The features of a builder that declares none."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from beam_shards.batch import Batch
from beam_shards.errors import SchemaError
from beam_shards.features import infer
from beam_shards.features.base import Feature, to_list
from beam_shards.features.label import ClassLabel
from beam_shards.features.tensor import Boxes


def _column(batches: Iterable[Batch], name: str) -> list[Any]:
    return [value for batch in batches for value in to_list(batch.columns.get(name, [None] * len(batch)))]


def infer_features(given: list[Batch], made: list[Batch], hints: Mapping[str, Feature]) -> dict[str, Feature]:
    """Take the source's own word for a field where the sample bears it out, and otherwise go by the sample.

    `given` is the sample as the sources gave it, and `made` is what the transforms made of it.
    """
    names = dict.fromkeys(name for batch in made for name in batch.columns)
    # A field that only some examples have may be absent from the sample, but the source knows of it.
    names |= {name: None for name, hint in hints.items() if hint.optional and not any(name in b.columns for b in given)}
    features = {}
    for name in names:
        values = _column(made, name)
        present = [value for value in values if value is not None]
        hint = hints.get(name)
        if hint is not None and _holds(hint, present, _column(given, name)):
            features[name] = dataclasses.replace(hint, optional=hint.optional or len(present) < len(values))
        else:
            inferred = infer.from_values(values)
            features[name] = dataclasses.replace(inferred, optional=inferred.optional or bool(hint and hint.optional))
    if not features:
        raise SchemaError("the examples have no fields; return a dict with at least one")
    return features


def _is_same(value: Any, other: Any) -> bool:
    return value is other or (type(value) is type(other) is bytes and value == other)


def _holds(hint: Feature, values: list[Any], given: list[Any]) -> bool:
    if isinstance(hint, ClassLabel) and any(isinstance(value, float | np.floating) for value in values):
        return False
    if hint.is_media or isinstance(hint, ClassLabel):  # A damaged file is a reject, not another type.
        untouched = all(any(_is_same(value, other) for other in given) for value in values[:1])
        return untouched or len(hint.encode(values)[1]) < len(values)
    if not infer.fits(hint, values):
        return False
    if isinstance(hint, Boxes):  # They stay boxes when they move with their image.
        return True
    # A function may have put other numbers in a narrow field, or floats in a field of integers.
    before = {repr(value) for value in given}
    return all(value is None for value in given) or all(repr(value) in before for value in values)
