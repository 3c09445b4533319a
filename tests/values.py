"""Random schemas and examples, for property tests, and a comparison that looks at every bit."""

import datetime as dt

import numpy as np

import beam_shards as bs

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64"]
SHAPES = [(), (3,), (None,), (None, 2), (2, None), (None, None)]


def numbers(rng, dtype, shape):
    """Any bit pattern; for integers, of any length as a varint."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    values = np.frombuffer(rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)
    if "int" in dtype:
        return values >> rng.integers(8 * values.itemsize).astype(dtype)
    return np.where(np.isnan(values), np.array(np.nan, dtype), values)


def text(rng):
    return "".join(rng.choice(list("ab é\n字\"'\\.%/"), rng.integers(8))) + "\0" * rng.integers(2)


def random_field(rng):
    """Return a feature and a function that makes a value of it, as it should read back."""
    optional = bool(rng.random() < 0.3)
    dtype, shape = str(rng.choice(DTYPES)), SHAPES[rng.integers(len(SHAPES))]

    def tensor():
        return np.asarray(numbers(rng, dtype, [rng.integers(5) if size is None else size for size in shape]))[()]

    kinds = [
        *[(bs.Tensor(dtype, shape, optional=optional), tensor)] * 6,
        (bs.Text(optional=optional), lambda: text(rng)),
        (bs.Bytes(optional=optional), lambda: rng.bytes(rng.choice([0, 1, 127, 128, 511, 512, 513, 20000]))),
        (bs.Json(optional=optional), lambda: {"a": [text(rng), None, 1.0], "b": 2**70}),
        (bs.Nested(optional=optional), lambda: {1: rng.bytes(3), "$date": dt.date(2024, 2, 29)}),
        (bs.ClassLabel(["x", "y", "z"], optional=optional), lambda: int(rng.integers(3))),
        (bs.Timestamp(optional=optional), lambda: dt.datetime(1960, 1, 1, 1, 1, 1, int(rng.integers(10**6)))),
        (bs.Tensor("string", (None,), optional=optional), lambda: np.array([text(rng)] * rng.integers(3), object)),
    ]
    feature, make = kinds[rng.integers(len(kinds))]
    return feature, lambda: None if optional and rng.random() < 0.4 else make()


def random_examples(seed, count=20):
    rng = np.random.default_rng(seed)
    fields = {name: random_field(rng) for name in ["k", "ka", "é b", "z" * 130][: rng.integers(1, 5)]}
    examples = [{name: make() for name, (_, make) in fields.items()} for _ in range(count)]
    return {name: feature for name, (feature, _) in fields.items()}, examples


def bits(value):
    """Return something that is equal for two values just when their types, shapes and bits are."""
    if isinstance(value, dict):
        return {name: bits(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [bits(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tolist() if value.dtype == object else value.tobytes()
    return type(value), value
