import pytest

from beam_shards import storage
from beam_shards.errors import UsageError


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("s3://b", {"anon": True}, "'anon' is not a storage option.*'anonymous'.*'retries'"),
        ("gs://b", {"headers": {}}, "not a storage option for gs://"),
        ("gs://b", {"timeout": 0}, "seconds above 0"),
        ("gs://b", {"retries": 1.5}, "whole number"),
        ("gs://b", {"anonymous": "no"}, "true or false"),
        ("s3://b", {"endpoint_url": "localhost"}, "http://"),
        ("s3://b", {"access_key_id": "a"}, "pass both"),
        ("https://h", {"headers": ["a"]}, "dict of strings"),
        ("https://h", "timeout", "pass a dict"),
        ("ftp://h", {}, "cannot open a ftp://"),
    ],
)
def test_wrong_options_are_named(path, options, message):
    with pytest.raises(UsageError, match=message):
        storage.at(path, options)


def test_environment_gives_the_defaults(monkeypatch):
    monkeypatch.setenv("BEAM_SHARDS_STORAGE_TIMEOUT", "2.5")
    monkeypatch.setenv("BEAM_SHARDS_STORAGE_RETRIES", "many")
    monkeypatch.setenv("BEAM_SHARDS_STORAGE_ANONYMOUS", "1")
    options = storage.at("s3://b", {"retries": 0}).options
    assert (options.timeout, options.retries, options.anonymous) == (2.5, 0, True)
    with pytest.raises(UsageError, match="BEAM_SHARDS_STORAGE_RETRIES must be a whole number"):
        storage.at("s3://b")
