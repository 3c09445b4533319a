import json

import pytest

from beam_shards import storage


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@host/a@b", "https://host/a@b"),
        ("https://host/a b?x=1&sig=a/b==: not found", "https://host/a b?x=REDACTED&sig=REDACTED: not found"),
        ("['http://h/a?token', 'http://h/b?dG9r==']", "['http://h/a?REDACTED', 'http://h/b?REDACTED']"),
        ("see https://host/a and gs://b/shard-?.tar", None),
        ("is it https://host/a? Mail me@example.com", None),
        ("/data/what?x=1", None),
    ],
)
def test_redact(text, expected):
    assert storage.redact(text) == storage.redact(storage.redact(text)) == (expected or text)


def test_redacted_json_is_json():
    text = json.dumps({"a": 'read "https://u:p@h/é?s=é1"\nnext', "b": "https://h", "c": "x@y?z=1"})
    expected = {"a": 'read "https://h/é?s=REDACTED"\nnext', "b": "https://h", "c": "x@y?z=1"}
    assert json.loads(storage.redact(text)) == expected


def test_query_stays_whole_and_last():
    assert storage.join("https://h/a/?sig=x/", "b", "c#?") == "https://h/a/b/c%23%3F?sig=x/"
    assert storage.normalize("https://h/a/?sig=x/") == "https://h/a?sig=x/"
    assert storage.join("gs://b/what?", "c") == "gs://b/what?/c"
