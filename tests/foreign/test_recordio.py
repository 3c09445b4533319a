import random

import pytest

import beam_shards as bs
from tests.foreign.makers import MAGIC, headed, plain, recordio
from tests.support import picture


def test_one_label_or_several(load):
    ds = load(recordio([headed(3, picture()), headed(4, picture())]))
    assert dict(ds.schema) == {"image": bs.Image(), "label": bs.Scalar("float32")}
    batch = next(ds.batches(2))
    assert (batch["image"].shape, batch["label"].tolist()) == ((2, 30, 40, 3), [3, 4])
    ds = load(recordio([headed([1, 2], picture()), headed(5, picture())]), fields=["label"])
    assert plain(ds) == [{"label": [1, 2]}, {"label": [5]}]


def test_labels_may_be_declared(load):
    data, features = recordio([headed(1, picture()), headed(0.5, picture())]), {"label": bs.ClassLabel(["a", "b"])}
    assert load(data, features=features)[0]["label"] == 1
    with pytest.raises(bs.Error, match=r"shard:1.*0\.5"):
        load(data, features=features)[1]


def test_a_record_of_labels_alone_has_no_image(load):
    ds = load(recordio([headed([2, 3], b""), headed(1, picture())]), decode=False)
    assert [example["image"] for example in ds] == [None, picture()]


@pytest.mark.parametrize("seed", range(6))
def test_random_payloads_in_many_parts(load, seed):
    rng = random.Random(seed)
    contents = [b"".join(rng.choices([MAGIC, b"abcd", b"x"], k=rng.randint(1, 20))) for _ in range(50)]
    assert plain(load(recordio(contents))) == [{"data": data} for data in contents]
    labelled = recordio(headed(number, data) for number, data in enumerate(contents))
    assert plain(load(labelled)) == [{"data": data, "label": number} for number, data in enumerate(contents)]
