import datetime as dt
import zoneinfo

import numpy as np
import pyarrow as pa
import pytest

import beam_shards as bs
from beam_shards.features import infer, statistics
from tests.support import build, picture
from tests.values import DTYPES, bits, numbers

EXACT = {
    "tenth": (bs.Scalar("float64"), np.float64(0.1)),
    "time": (bs.Scalar("float64"), np.float64(1700000000.123456)),
    "huge": (bs.Tensor("float64", (None,)), np.array([1e300, -0.0, np.nan])),
    "wide": (bs.Scalar("uint64"), np.uint64(2**63 + 5)),
    "flag": (bs.Scalar("bool"), np.True_),
    "half": (bs.Tensor("float16", (2,)), np.array([0.1, 65504], np.float16)),
}


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_every_reader_gives_the_same_bits(tmp_path, format):
    values = {name: value for name, (_, value) in EXACT.items()}
    features = {name: feature for name, (feature, _) in EXACT.items()}
    result = build(tmp_path, [values], features=features, sinks=[bs.TFRecord(), bs.Tar()])
    ds = bs.load(result.path, format=format)
    batch = next(ds.batches(1))
    for name, value in values.items():
        assert bits(ds[0][name]) == bits(batch[name][0]) == bits(value)


@pytest.mark.parametrize("wrap", [list, np.array, pa.array], ids=["python", "numpy", "arrow"])
@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("uint16", 65535, 65536),
        ("uint8", 0, -1),
        ("int64", 2.0, 1.5),
        ("int64", -(2.0**63), 2.0**63),
        ("int32", 1.0, float("nan")),
        ("float32", 0.1, 1e300),
        ("float16", float("inf"), 70000.0),
        ("float32", 2**24, 2**24 + 1),
        ("float64", 2**53, 2**53 + 1),
        ("float64", 2**62, 2**63 - 1),
        ("bool", 1, 2),
    ],
)
def test_a_lossy_cast_is_refused(wrap, dtype, good, bad):
    column, faults = bs.Scalar(dtype).encode(wrap([good, bad, good]))
    assert list(faults) == [1]
    assert dtype in faults[1]
    assert bits(bs.Scalar(dtype).decode(column)) == bits([np.dtype(dtype).type(good), None, np.dtype(dtype).type(good)])


def test_a_cast_is_accepted_just_when_python_finds_the_values_equal():
    rng = np.random.default_rng(0)
    for source in DTYPES:
        for target in DTYPES:
            if "float" in source and "float" in target:
                continue
            values = np.concatenate([numbers(rng, source, 6), np.array([0, 1], source)])
            column, faults = bs.Scalar(target).encode(values)
            for row, (given, stored) in enumerate(zip(values.tolist(), bs.Scalar(target).decode(column), strict=True)):
                if row not in faults:
                    assert stored.item() == given
            assert faults.keys().isdisjoint({6, 7})


@pytest.mark.parametrize(
    ("feature", "value", "words"),
    [
        (bs.Scalar("int64"), "12", "is str ('12'), expected int64"),
        (bs.Scalar("int64"), 2**64, "cannot store"),
        (bs.Scalar("int64"), [1], "is list"),
        (bs.Tensor("float64", (None,)), [0.5, 2**53 + 1], "cannot store"),
        (bs.Tensor("int64", (None,)), "123", "expected a list"),
        (bs.Tensor("int64", (None,)), [1, None], "NoneType"),
        (bs.Tensor("int64", (3,)), [1, 2], "length 2 on axis 0"),
        (bs.Tensor("int64", (None,)), np.ones((2, 2), int), "more dimension"),
        (bs.Tensor("int64", (None, None)), [[1], [1, 2]], "different lengths"),
        (bs.Text(), b"x", "expected str"),
        (bs.Text(), "\ud800", "surrogate"),
        (bs.Bytes(), "README.md", "never opened as a path"),
        (bs.Image(), "a.jpg", "never opened as a path"),
        (bs.Image(), np.zeros((4, 4, 3)), "float64 pixels"),
        (bs.Json(), {1: 2}, "keys are not all strings"),
        (bs.Json(), {"a": b""}, "Nested"),
        (bs.ClassLabel(["cat"]), "cta", "unknown class 'cta'"),
        (bs.ClassLabel(["cat"]), 1, "from 0 to 0"),
        (bs.ClassLabel(), ["a"], "many=True"),
        (bs.Timestamp("s"), dt.datetime(2020, 1, 1, 0, 0, 0, 5), "another unit"),
        (bs.Timestamp(), dt.datetime(2020, 1, 1, tzinfo=dt.UTC), "time zone"),
        (bs.Date(), dt.datetime(2020, 1, 1, 12), "exactly"),
        (bs.Text(), None, "optional=True"),
    ],
)
def test_a_value_that_does_not_fit_says_why(feature, value, words):
    assert words in feature.encode([value])[1][0]


def test_endless_nesting_is_refused():
    loop = []
    loop.append(loop)
    assert "limit of 100" in bs.Json().encode([loop])[1][0]


def test_refusal_names_key_and_field(tmp_path):
    examples = [("fine", {"ids": [1]}), ("doc-7", {"ids": [65536]})]
    with pytest.raises(bs.RejectsError, match=r"'doc-7'.*'ids' holds 65536"):
        build(tmp_path, examples, features={"ids": bs.Tensor("uint16", (None,))})
    assert not (tmp_path / "data" / "1.0.0").exists()


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_missing_differs_from_zero_nan_and_empty(tmp_path, format):
    full = {"n": np.int64(0), "x": np.float32("nan"), "s": "", "ids": np.array([], np.int64), "b": b""}
    result = build(tmp_path, [full, {}, dict.fromkeys(full)], sinks=[bs.TFRecord(), bs.Tar()], shuffle=False)
    first, second, third = bs.load(result.path, format=format)
    assert bits(first) == bits({**full, "__key__": "0:0"})
    assert [second[name] for name in full] == [third[name] for name in full] == [None] * 5


def test_a_string_that_is_a_path_stays_a_string(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(picture())
    example = bs.load(build(tmp_path / "out", [{"name": str(path), "file": path}]).path, decode=False)[0]
    assert (example["name"], example["file"]) == (str(path), picture())


@pytest.mark.parametrize(("feature", "label"), [(bs.Scalar("int64"), 2**24 + 1), (bs.Scalar("float64"), 0.1)])
def test_recordio_refuses_a_label_that_float32_cannot_hold(tmp_path, feature, label):
    examples = [{"image": picture(), "label": 2**24}, {"image": picture(), "label": label}]
    settings = {"features": {"image": bs.Image(), "label": feature}, "sinks": [bs.RecordIO()]}
    with pytest.raises(bs.RejectsError, match=r"'0:1'.*float32"):
        build(tmp_path, examples, **settings)
    assert bs.load(build(tmp_path, examples, max_rejects=1, **settings).path)[0]["label"] == 2**24


@pytest.mark.parametrize(
    ("values", "feature"),
    [
        ([1, 2], bs.Scalar("int64")),
        ([1, 2.5], bs.Scalar("float64")),
        ([1, "two"], bs.Scalar("int64")),
        ([2**63], bs.Scalar("uint64")),
        ([True, None], bs.Scalar("bool", optional=True)),
        ([np.float32(1)], bs.Scalar("float32")),
        ([[], [1, 2]], bs.Tensor("int64", (None,))),
        ([np.zeros(3, np.uint16)], bs.Tensor("uint16", (None,))),
        ([np.zeros((2, 4)), np.zeros((3, 4))], bs.Tensor("float64", (None, 4))),
        ([["a"]], bs.Tensor("string", (None,))),
        ([[[1], [1, 2]]], bs.Json()),
        ([{"day": dt.date.min}], bs.Nested()),
        ([picture()], bs.Image()),
        ([b"plain"], bs.Bytes()),
        ([(np.zeros(9), 8000)], bs.Audio()),
        ([dt.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))], bs.Timestamp(zone="Asia/Tokyo")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_inference(values, feature):
    assert infer.from_values(values) == feature


@pytest.mark.parametrize(
    ("late", "words"), [({"n": 1.5}, "holds 1.5"), ({"n": 1, "m": 2}, "field 'm'"), ({}, "missing")]
)
def test_a_late_example_that_does_not_fit_the_inferred_schema_is_an_error(tmp_path, late, words):
    with pytest.raises(bs.RejectsError, match=f"'0:3000'.*{words}"):
        build(tmp_path, [{"n": n} for n in range(3000)] + [late])


def test_statistics_do_not_depend_on_grouping():
    rng = np.random.default_rng(0)
    feature = bs.Tensor("float32", (None,))
    column, _ = feature.encode([numbers(rng, "float32", rng.integers(300)) for _ in range(200)])
    parts = [feature.summarize(column[rows]) for rows in np.array_split(rng.permutation(200), 17)]
    whole = feature.summarize(column)
    assert statistics.merge(parts) == whole
    assert sum(whole["length"]["bins"].values()) == 200
    assert whole["values"]["not_finite"] == (~np.isfinite(column.values)).sum()


def test_only_a_declared_float_is_rounded(tmp_path):
    narrow, wide = {"x": np.float32(1)}, {"x": 1700000000.123456}
    assert bs.load(build(tmp_path / "a", [narrow, wide]).path).get("0:1")["x"] == wide["x"]
    with pytest.raises(bs.RejectsError, match="float32 cannot store"):
        build(tmp_path / "b", [narrow] * 500 + [wide])
    assert bs.load(build(tmp_path / "c", [wide], features={"x": bs.Scalar("float32")}).path)[0]["x"] == np.float32(
        1.7e9
    )
