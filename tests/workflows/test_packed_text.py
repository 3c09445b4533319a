import gzip

import numpy as np

import beam_shards as bs
from pipelines.packed_text import Documents, Sequences
from tests.support import write_files


def test_each_different_line_is_packed_once(tmp_path, gpt2):
    lines = [f"Line {n} says {'très ' * (n % 7)}little." for n in range(60)]
    files = {"a.txt": "\n\n".join(lines[:40]), "b.txt.gz": gzip.compress("\n".join(lines[20:]).encode())}
    documents = bs.build(Documents(pattern=write_files(tmp_path / "in", files)), tmp_path / "out", workers=1)
    assert sorted(example["text"] for example in bs.load(documents.path)) == sorted(lines)

    builder = Sequences(documents=str(tmp_path / "out" / "documents"), length=32, shuffle=False)
    ds = bs.load(bs.build(builder, tmp_path / "out", workers=1).path)
    assert next(ds.batches(4))["input_ids"].shape == (4, 32)
    tokens = np.concatenate([example["input_ids"][: example["input_ids_length"]] for example in ds])
    *packed, rest = np.split(tokens, 1 + np.flatnonzero(tokens == builder.eos))
    assert not len(rest)
    assert sorted(ids[:-1].tolist() for ids in packed) == sorted(list(gpt2.encode(line).ids) for line in lines)
