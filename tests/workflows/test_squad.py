import json

import datasets
import numpy as np
import pytest
import tensorflow as tf

import beam_shards as bs
from pipelines import squad

EOS = 50256


def made_up():
    rows = [
        {"id": f"q{n}", "context": f"Åsa has {n} cats. " * (n + 1), "question": "How many?", "answers": [f"{n} cats"]}
        for n in range(12)
    ]
    return [*rows, {"id": "none", "context": "No cats.", "question": "Whose?", "answers": []}]


def real(samples):
    return [
        {**each, "context": paragraph["context"], "answers": [answer["text"] for answer in each["answers"]]}
        | {"id": f"{path.name}/{each['id']}"}
        for path in sorted((samples / "squad").iterdir())
        for article in json.loads(path.read_bytes())["data"]
        for paragraph in article["paragraphs"]
        for each in paragraph["qas"]
    ]


@pytest.mark.parametrize("data", ["made up", "real"])
def test_squad_becomes_padded_x_and_y(tmp_path, gpt2, request, data):
    rows = made_up() if data == "made up" else real(request.getfixturevalue("samples"))
    table = datasets.Dataset.from_list([{**row, "answers": {"text": row["answers"]}} for row in rows])
    table.to_parquet(tmp_path / "in" / "train.parquet")
    table.take(2).to_parquet(tmp_path / "in" / "validation.parquet")
    version = bs.build(squad.Squad(dataset=str(tmp_path / "in")), tmp_path / "out", workers=1).path
    assert len(bs.load(version, "validation")) == 2

    ds, answered = bs.load(version), {row["id"]: row for row in rows if row["answers"]}
    assert sorted(ds.keys()) == sorted(answered)
    for example in ds:
        row, inputs, labels = answered[example["__key__"]], example["input_ids"], example["labels"]
        text = f"{row['context']}\nQuestion: {row['question']}\nAnswer: {row['answers'][0]}"
        assert inputs.tolist() == list(gpt2.encode(text).ids)
        assert labels.tolist() == [*inputs[1:], EOS]
        assert labels[example["labels_mask"] == 1].tolist() == [*gpt2.encode(f" {row['answers'][0]}").ids, EOS]

    fields = ["input_ids", "labels", "labels_mask"]
    stored = [[example[name].tolist() for name in fields] for example in ds]
    first = next(iter(tf.data.TFRecordDataset(str(min(version.glob("tfrecord/train-*.tfrecord"))))))
    parsed = tf.io.parse_single_example(first, {name: tf.io.VarLenFeature(tf.int64) for name in fields})
    assert [parsed[name].values.numpy().tolist() for name in fields] == stored[0]

    seen = []
    for x, y in squad.batches(version).as_numpy_iterator():
        assert (list(x), sorted(y)) == (fields[:1], fields[1:])
        lengths = 1 + (y["labels"] == EOS).argmax(axis=1)
        assert lengths.max() == x["input_ids"].shape[1]
        for example, length in zip(np.stack([(x | y)[name] for name in fields], 1), lengths, strict=True):
            assert not example[:, length:].any()
            seen.append(example[:, :length].tolist())
    assert seen != stored
    assert sorted(seen) == sorted(stored)
