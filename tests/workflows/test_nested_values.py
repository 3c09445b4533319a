"""Nested columns, dates and timestamps come back from every format as they went in."""

import datetime as dt
import decimal
import json
import zoneinfo
from pprint import pformat

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_shards as bs
from tests.support import build, write_files

NESTED = {
    "answers": [{"text": ["a", "é"], "start": [1, 2**62]}, {"text": [], "start": None}, None],
    "turns": [[{"role": "user", "score": 0.1}, {"role": None, "score": 1e300}], [], [None]],
    "ragged": [[[1], [2, 3]], [[]], []],
    "holes": [[1.5], [None, 2.5], None],
    "words": [["a", ""], [], ["\0"]],
}
MOMENTS = [dt.datetime(2024, 2, 29, 23, 59, 59, 999_999), dt.datetime(1969, 7, 20, 20, 17), None]
TYPED = {
    "day": [dt.date(2024, 2, 29), dt.date(1, 1, 1), None],
    "moment": MOMENTS,
    "zoned": [moment and moment.replace(tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")) for moment in MOMENTS],
    "exact": [np.datetime64("2024-01-01T00:00:00.000000001"), np.datetime64("1700-01-01", "ns"), None],
    "events": [[{"at": MOMENTS[0], "on": dt.date(2000, 1, 1), "raw": b"\xff"}], [], None],
    "clock": [dt.time(1, 2, 3, 4), dt.time(), None],
    "span": [dt.timedelta(days=-1, microseconds=1), dt.timedelta(), None],
    "price": [decimal.Decimal("1.10"), decimal.Decimal("-0.01"), None],
}


def from_parquet(root):
    pq.write_table(pa.table(NESTED | TYPED), root / "a.parquet")
    return bs.Table(root / "a.parquet"), NESTED | TYPED


def from_json(root):
    columns = NESTED | {"day": ["2024-02-29", "2024-02-29T01:02:03Z", None]}  # In JSON these are text, and stay so.
    lines = [json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    return bs.Table(write_files(root, {"a.jsonl": "\n".join(lines)}) / "a.jsonl"), columns


def from_hugging_face(root):
    datasets.Dataset(pa.table(NESTED | TYPED)).save_to_disk(root / "saved")
    return bs.HuggingFace(root / "saved"), NESTED | TYPED


@pytest.mark.parametrize("declare", [from_parquet, from_json, from_hugging_face])
def test_round_trip(tmp_path, declare):
    source, columns = declare(tmp_path)
    version = build(tmp_path / "out", source, sinks=[bs.TFRecord(), bs.Tar()], shuffle=False).path
    for format in ("tfrecord", "tar"):
        examples = list(bs.load(version, format=format))
        for name, expected in columns.items():
            values = [example[name] for example in examples]
            # As text, so that types and time zones count too.
            assert pformat([v.tolist() if isinstance(v, np.ndarray) else v for v in values]) == pformat(expected), name
