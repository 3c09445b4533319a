"""Text to token ids, and token ids to sequences of one length."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xxhash

from beam_shards import storage
from beam_shards.batch import Batch, Example
from beam_shards.errors import NotFoundError, UsageError, import_extra
from beam_shards.features.base import unfit
from beam_shards.features.tensor import Scalar, Tensor
from beam_shards.ragged import Array, Ragged
from beam_shards.tally import Reject
from beam_shards.transforms.base import Features, Run, Step, Transform, require

_TOKENS = Tensor("int64", (None,))


def _encoder_of(tokenizer: Any, special_tokens: bool) -> Callable[[str], Any]:
    """`tokenizers` 1.0 is several times quicker, but `transformers` requires an earlier one with another interface."""
    if hasattr(tokenizer, "compile"):
        return partial(tokenizer.compile().encode, add_special_tokens=special_tokens, padding=None, truncation=None)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=special_tokens)[0]


@dataclass(frozen=True)
class Tokenize(Step):
    """Put the token ids of the text in `field` into `to`. Nothing is truncated or padded.

    `tokenizer` is a name on the Hugging Face Hub, or the path of a `tokenizer.json` or of its folder.
    """

    field: str
    tokenizer: storage.PathLike
    to: str = "input_ids"
    special_tokens: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.tokenizer, str | os.PathLike):
            raise UsageError("Tokenize takes a Hub name or a tokenizer.json; for any other tokenizer use bs.Map")

    @cached_property
    def _loaded(self) -> tuple[Callable[[str], Any], str]:
        kind = import_extra("tokenizers", "hf").Tokenizer
        path = storage.normalize(self.tokenizer)
        file = path if path.endswith(".json") else storage.join(path, "tokenizer.json")
        try:
            if file == path or storage.at(file).exists(file):
                loaded = kind.from_str(storage.read_bytes(file).decode())
            else:
                loaded = kind.from_pretrained(str(self.tokenizer))
        except Exception as error:  # The library raises plain Exception, and the Hub's client its own kinds.
            raise NotFoundError(
                f"cannot load the tokenizer {str(self.tokenizer)!r} ({storage.redact(str(error))}); "
                "give its name on the Hugging Face Hub, or the path of a tokenizer.json"
            ) from None
        return _encoder_of(loaded, self.special_tokens), xxhash.xxh3_128_hexdigest(loaded.to_str().encode())

    def prepare(self) -> None:
        self.stamp()

    def stamp(self) -> str:
        return self._loaded[1]

    def apply(self, example: Example, run: Run) -> Example:
        text = require(example, self.field)
        if text is not None and not isinstance(text, str):
            raise unfit(text, f"str in {self.field!r}")
        example[self.to] = None if text is None else self._loaded[0](text).ids
        return example

    def features_after(self, before: Features) -> Features:
        return {**before, self.to: Tensor("int32", (None,))}


@dataclass(frozen=True)
class Pack(Transform):
    """Lay the lists in `field` end to end, each followed by `eos` if given, and cut them at `length`.

    Other fields are left behind. Each unit of work packs on its own; its last sequence is filled
    with `pad`, or with `drop_remainder` dropped and counted. `<field>_length` counts the real tokens.
    """

    field: str
    length: int
    eos: int | None = None
    pad: int = 0
    drop_remainder: bool = False

    one_to_one = False
    independent = False
    spans_pieces = True

    def __post_init__(self) -> None:
        if not isinstance(self.length, int) or self.length < 1:
            raise UsageError(f"Pack needs a length of 1 or more, not {self.length!r}")
        if not isinstance(self.eos, int | np.integer | None):
            raise UsageError(f"Pack's eos is a token id, not {self.eos!r}; look it up in the tokenizer")

    def stream(self, batches: Iterable[Batch], run: Run) -> Iterator[Batch]:
        rest, first_key, made = np.empty(0, np.int64), None, 0
        for batch in batches:
            first_key = first_key or next(iter(batch.key_texts), None)
            tokens = np.concatenate([rest, self._tokens(batch, run)])
            whole, rest = np.split(tokens, [len(tokens) - len(tokens) % self.length])
            if len(whole):
                yield self._batch(f"{first_key}#", made, whole, self.length, run)
                made += len(whole) // self.length
        if len(rest):
            padded = np.concatenate([rest, np.full(self.length - len(rest), self.pad)])
            last = self._batch(f"{first_key}#", made, padded, len(rest), run)
            if self.drop_remainder:
                run.tally.filtered["Pack remainder"] += 1
            else:
                yield last

    def _tokens(self, batch: Batch, run: Run) -> Array:
        column, faults = _TOKENS.encode(batch.columns.get(self.field, [None] * len(batch)))
        for row, reason in faults.items():
            run.tally.rejects.append(Reject(batch.key_texts[row], f"Pack: {self.field!r} {reason}"))
        run.tally.filtered["Pack input"] += len(batch) - len(faults)
        run.tally.left_out |= batch.columns.keys() - {self.field}
        lists = column.dense().packed()
        return lists.values if self.eos is None else np.insert(lists.values, lists.stops, self.eos)

    def _batch(self, prefix: str, first: int, tokens: Array, real: int, run: Run) -> Batch:
        count = len(tokens) // self.length
        run.tally.made += count
        keys = Ragged.join(prefix.encode(), Ragged.of_decimals(np.arange(first, first + count)))
        return Batch(keys, {self.field: tokens.reshape(count, -1), f"{self.field}_length": np.full(count, real)})

    def features_after(self, before: Features) -> Features:
        dtype = getattr(before.get(self.field), "dtype", "int64")
        return {self.field: Tensor(dtype, (self.length,)), f"{self.field}_length": Scalar("int32")}

    def features_before(self, after: Features) -> Features:
        return {}
