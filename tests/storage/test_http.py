import os
import traceback

import pytest

from beam_shards import storage
from beam_shards.errors import Error, UsageError
from beam_shards.storage.listing import find
from tests.servers import http_server


@pytest.mark.parametrize("lacks", ["ranges", "head", "lengths", "etags"])
def test_plain_servers_work(web, data, lacks):
    setattr(web.server, lacks, False)
    path, store = web.put("a", data), web.store
    entry = store.stat(path)
    assert entry.size == len(data)
    web.server.fail("cut")
    assert store.read(path, 500_000, 600_000) == data[500_000:600_000]
    assert store.read(path, 800_000, 800_001) == b""
    with store.open(path) as file:
        file.seek(-10, os.SEEK_END)
        assert file.read() == data[-10:]
        file.seek(0)
        assert file.read() == data
    web.put("a", data[::-1])
    assert store.stat(path).stamp != entry.stamp


def test_folder_is_served(tmp_path):
    (tmp_path / "a b").write_bytes(b"a")
    with http_server(tmp_path) as server:
        assert storage.read_bytes(f"{server.url}/a b") == b"a"


def test_headers_are_sent(web):
    path = web.put("a", b"a")
    storage.at(path, {"headers": {"Authorization": "Bearer made-up"}}).read(path)
    assert web.server.requests[0].headers["Authorization"] == "Bearer made-up"


def test_listing_points_to_braces(web):
    for call in (web.store.children, web.store.walk, lambda root: find(f"{root}/*.tar")):
        with pytest.raises(UsageError, match=r"\{000\.\.099\}"):
            call(web.root)


def test_writing_is_refused(web):
    store, path = web.store, f"{web.root}/a"
    for call in (store.put, store.put_new, store.move, lambda path, _: store.delete([path])):
        with pytest.raises(UsageError, match="read-only"):
            call(path, path)


def test_signed_addresses_are_listed_without_their_secrets(web):
    web.server.query = "sig=se/cret*/"
    for number in range(2):
        web.put(f"[a]-{number}.tar", b"x")
    root = web.root.replace("://", "://user:secret@")
    for pattern, names in [("[a]-{0..1}.tar", ["[a]-0.tar", "[a]-1.tar"]), ("[a]-0.tar", ["[a]-0.tar"])]:
        listing = find(f"{root}/{pattern}?{web.server.query}")
        assert list(listing.stamps) == names
        assert "cret" not in str(listing.stamps)
        assert [storage.read_bytes(storage.join(listing.root, name)) for name in names] == [b"x"] * len(names)
    assert web.server.requests[-1].headers["Authorization"].startswith("Basic ")


@pytest.mark.parametrize("fault", [403, 404, 503, "lost"])
def test_errors_hide_secrets(web, fault):
    path = web.put("a b", b"a").replace("://", "://user:hunter2@") + "?sig=hunter2"
    web.server.fail(fault, times=None)
    for call in (web.store.read, web.store.stat, web.store.walk, web.store.create, find):
        with pytest.raises(Error, match="a b") as caught:
            call(path)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
