"""Plain text to deduplicated, tokenised sequences of one length.

`Dedup` comes last in a list, so there are two builders, and the second reads what the first wrote.
"""

from typing import Any

import beam_shards as bs


class Documents(bs.Builder):
    """Each different line of some text files, once."""

    pattern: str

    transforms = [bs.Filter(lambda line: line["text"].strip()), bs.Dedup("text")]

    @property
    def sources(self) -> Any:
        return bs.TextLines(self.pattern)


class Sequences(bs.Builder):
    """Documents in GPT-2's tokens, laid end to end and cut every `length` tokens."""

    documents: str = "out/documents"
    tokenizer: str = "openai-community/gpt2"
    eos: int = 50256
    length: int = 1024

    @property
    def sources(self) -> Any:
        return bs.Shards(self.documents)

    @property
    def transforms(self) -> Any:
        return [bs.Tokenize("text", self.tokenizer), bs.Pack("input_ids", self.length, eos=self.eos)]
