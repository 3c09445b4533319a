import gzip
import json

import pytest

import beam_shards as bs
from tests.foreign.makers import flipped, speech, tar, tfrecord
from tests.servers import gcs_server, http_server, s3_server
from tests.support import picture, write_files


@pytest.fixture(scope="module")
def web():
    with http_server() as server:
        yield server


@pytest.fixture
def serve(web, request):
    """Put shards on the server, and return their brace pattern."""

    def serve(shards):
        web.reset()
        for number, data in enumerate(shards):
            web.put(f"{request.node.originalname}/{number}.data", data)
        return f"{web.url}/{request.node.originalname}/{{0..{len(shards) - 1}}}.data"

    return serve


def counting(shards, each=10):
    return [tfrecord([{"n": n} for n in range(each * s, each * s + each)]) for s in range(shards)]


def values(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


def test_a_stream_has_a_schema_and_no_length(serve):
    ds = bs.load(serve([gzip.compress(data) for data in counting(3)]))
    assert dict(ds.schema) == {"n": bs.Scalar("int64")}
    assert [(e["__key__"], e["n"]) for e in ds][9:11] == [("0.data:9", 9), ("1.data:0", 10)]
    with pytest.raises(TypeError):
        len(ds)
    with pytest.raises(bs.UsageError, match="sliced"):
        bs.load(ds.path, "train[:5]")


@pytest.mark.parametrize("shards", [1, 2, 7])
def test_ranks_share_every_example_once(serve, shards):
    ds = bs.load(serve(counting(shards)))
    shares = [values(ds.batches(4, shuffle=True, rank=rank, world_size=3, allow_uneven=True)) for rank in range(3)]
    assert all(shares)
    with pytest.raises(bs.UsageError, match="pass steps="):
        ds.batches(4, world_size=3)
    assert sorted(n for share in shares for n in share) == list(range(10 * shards))


def test_order_follows_seed_and_epoch(serve):
    ds = bs.load(serve(counting(6)))
    orders = [
        values(ds.batches(4, shuffle=True, shuffle_buffer=25, seed=s, epoch=e))
        for s, e in ((0, 0), (0, 0), (0, 1), (1, 0))
    ]
    assert orders[0] == orders[1] != orders[2] != orders[3]
    assert len({n // 10 for n in orders[0][:10]}) > 1


def test_steps_give_ranks_equal_epochs(serve):
    ds = bs.load(serve(counting(3)))
    for rank in range(2):
        batches = ds.batches(4, rank=rank, world_size=2, steps=4)
        assert len(batches) == 4
        assert [len(batch["n"]) for batch in batches] == [4] * 4
    assert len(values(ds.batches(4, drop_remainder=True))) == 28


def test_resume(serve):
    ds = bs.load(serve(counting(4)))
    batches = ds.batches(4, shuffle=True, seed=3, epoch=2, shuffle_buffer=15)
    next(batches), next(batches)
    state, resumed = json.loads(json.dumps(batches.state_dict())), ds.batches(4)
    resumed.load_state_dict(state)
    assert values(resumed) == values(batches)
    with pytest.raises(bs.UsageError, match="world_size=1"):
        ds.batches(4, world_size=2, steps=3).load_state_dict(state)
    with pytest.raises(bs.UsageError, match="other shards"):
        bs.load(serve(counting(2))).batches(4).load_state_dict(state)


@pytest.mark.parametrize(
    ("row", "features"),
    [
        ({"n": 1, "late": 2}, {"late": bs.Scalar("int64", optional=True)}),
        ({"n": [1, 2]}, {"n": bs.Tensor("int64", [None])}),
    ],
)
def test_a_later_field_that_does_not_fit_says_what_to_pass(serve, row, features):
    path = serve([*counting(1), tfrecord([row]), *counting(3)])
    with pytest.raises(bs.SchemaError, match=r"1\.data.*pass features=") as caught:
        list(bs.load(path))
    assert str(*features.values()) in str(caught.value)
    assert len(list(bs.load(path, features=features))) == 41


def test_damage_raises_or_is_listed(serve):
    first, second, third = counting(3)
    path = serve([flipped(first, 14), second[:-2], third])
    with pytest.raises(bs.CorruptDataError, match=r"0\.data"):
        list(bs.load(path))
    ds = bs.load(path, on_error="warn")
    with pytest.warns(UserWarning, match="skipping"):
        assert values(ds.batches(4)) == [*range(1, 19), *range(20, 30)]
    assert [entry.key for entry in ds.skipped] == ["0.data:0", None]


def test_members_that_lie_apart_are_detected(serve):
    path = serve([tar([(f"{n}.{name}", "1") for name in ("txt", "cls") for n in range(3000)])])
    with pytest.raises(bs.CorruptDataError, match="lie apart"):
        list(bs.load(path))


def test_few_requests_and_a_cut_body_loses_nothing(serve, web):
    ds = bs.load(serve([tfrecord([{"n": n, "pad": bytes(10_000)} for n in range(800)])]))
    web.reset()
    web.fail("cut", after=1)
    assert values(ds.batches(100)) == list(range(800))
    assert web.count("GET") <= 5


def loader(ds, size, **options):
    pytest.importorskip("torch")
    return ds.to_torch(size, num_workers=2, multiprocessing_context="fork", **options)


def test_speech_tars_on_s3_through_forked_workers():
    with s3_server() as server:
        for number in range(3):
            server.put(f"speech/train-{number}.tar", speech(range(5 * number, 5 * number + 5)))
        server.put("speech/test-0.tar", speech([99]))
        batches = list(loader(bs.load(f"{server.url}/speech"), 4, shuffle=True))
    pairs = [(m["n"], n) for batch in batches for m, n in zip(batch["json"], batch["wav_length"].tolist(), strict=True)]
    assert sorted(pairs) == [(n, 50 + n) for n in range(15)]


def test_tfrecords_on_gcs_through_forked_workers_and_resumed():
    with gcs_server() as server:
        for number, data in enumerate(counting(5)):
            server.put(f"set/{number}.tfrec", data)
        ds = bs.load(f"{server.url}/set/*.tfrec")
        first, second = (loader(ds, 4, shuffle=True) for _ in range(2))
        running = iter(first)
        begun = values(next(running) for _ in range(3))
        second.load_state_dict(first.state_dict())
        rest = values(running)
        assert values(second) == rest
        assert sorted(begun + rest) == list(range(50))
        assert values(second) != begun + rest


def test_image_pairs_over_http_through_forked_workers(serve):
    ds = bs.load(serve([tar({f"{n}.{name}.jpg": picture(n) for n in range(8) for name in ("input", "decoded")})]))
    ds = ds.map(bs.Resize("input.jpg", size=8))
    shares = [list(loader(ds, 2, rank=rank, world_size=2, steps=2)) for rank in range(2)]
    assert sorted(key for share in shares for batch in share for key in batch["__key__"]) == list("01234567")
    assert (shares[0][0]["input.jpg"].shape, shares[0][0]["decoded.jpg"].shape) == ((2, 8, 8, 3), (2, 30, 40, 3))


def test_to_tf(serve):
    pytest.importorskip("tensorflow")
    assert values(bs.load(serve(counting(2))).to_tf(8).as_numpy_iterator()) == list(range(20))


def shards_that_share_keys():
    """The second shard's "1" is a PNG whose pixels are damaged."""
    rotten = bytearray(picture(format="PNG"))
    rotten[60:90] = bytes(30)
    sound = {name: data for n in range(3) for name, data in [(f"{n}.png", picture(n, format="PNG")), (f"{n}.cls", "0")]}
    return [tar(sound), tar({**sound, "1.png": bytes(rotten), "1.cls": "1"})]


@pytest.mark.parametrize("remote", [False, True])
def test_damage_is_blamed_on_its_own_shard_where_keys_repeat(serve, tmp_path, remote):
    shards = shards_that_share_keys()
    path = serve(shards) if remote else write_files(tmp_path, {f"{n}.data": data for n, data in enumerate(shards)})
    ds = bs.load(path, on_error="warn")
    with pytest.warns(match=r"1\.data, example '1'"):
        (batch,) = ds.batches(6)
    assert (batch["__key__"], batch["cls"][1]) == (list("01202"), 0)
    assert [entry.shard[-6:] for entry in ds.skipped] == ["1.data"]


@pytest.mark.filterwarnings("ignore:skipping")
def test_ranks_of_a_stream_take_equal_steps_though_a_whole_batch_is_lost(serve):
    ds = bs.load(serve(shards_that_share_keys()), on_error="warn")
    ranks = [[batch["__key__"][0] for batch in ds.batches(1, rank=rank, world_size=2, steps=3)] for rank in (0, 1)]
    assert ranks == [list("012"), list("002")]


def test_a_trainer_that_begins_a_stream_before_naming_a_later_epoch_is_told_to_pass_steps(serve):
    loader = bs.load(serve(counting(2))).to_torch(4, shuffle=True)
    next(running := iter(loader))
    loader.sampler.set_epoch(2)
    with pytest.raises(bs.UsageError, match="pass steps="):
        next(running)
