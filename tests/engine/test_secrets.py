import pytest

import beam_shards as bs
from tests.support import rows

SECRET = "hunter2-hunter2"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("credentials", {"user": "me", "key": SECRET}),
        ("auth", ("me", SECRET)),
        ("api_key", SECRET.encode()),
        ("accounts", [{"user": "me", "password": SECRET}]),
        ("options", {"password": f"{SECRET}\\'\"\n"}),
    ],
)
def test_a_secret_of_any_shape_reaches_no_file(tmp_path, name, value):
    def fetch(example):
        if example["n"]:
            raise OSError(f"refused {value}")
        return example

    settings = {"sources": rows([{"n": 0}, {"n": 1}]), "transforms": [bs.Map(fetch)], "max_rejects": 1}
    builder = type("Leaky", (bs.Builder,), {"__annotations__": {name: object}, name: value, **settings})
    record = bs.build(builder, tmp_path, workers=1).path / "build"
    assert "<hidden>" in (record / "rejected.jsonl").read_text()
    assert [path.name for path in record.glob("*.*") if SECRET.encode() in path.read_bytes()] == []


def test_a_parameter_that_only_looks_secret_still_counts(tmp_path):
    class Ended(bs.Builder):
        eos_token: str = "<end>"
        sources = rows([{"text": "a"}])

        @property
        def transforms(self):
            return [bs.Map(lambda example: {"text": example["text"] + self.eos_token})]

    bs.build(Ended(), tmp_path, workers=1)
    with pytest.raises(bs.VersionError):
        bs.build(Ended(eos_token="<stop>"), tmp_path, workers=1)
