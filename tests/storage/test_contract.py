"""What every store promises."""

import gzip
import io
import multiprocessing
import os
import pickle
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beam_shards.errors import NotFoundError


@pytest.mark.parametrize("content", [b"", b"0123456789"])
def test_ranges_are_slices(readable, content):
    path, store = readable.put("a", content), readable.store
    for start, stop in [(0, None), (3, None), (2, 5), (0, 1), (8, 99), (10, 12), (50, None), (4, 4), (5, 2)]:
        assert store.read(path, start, stop) == content[start:stop]
    reader = store.ranges(path)
    assert [reader(4, 8), reader(2, 1), reader(1, 10)] == [content[8:], content[1:3], b""]
    assert store.stat(path).size == len(content)
    with store.open(path) as file:
        assert (file.read(), file.seek(0, os.SEEK_END)) == (content, len(content))


def test_missing_files_and_folders_are_not_found(readable):
    readable.put("folder/a", b"a")
    store = readable.store
    for path in (f"{readable.root}/absent", f"{readable.root}/folder"):
        assert not store.exists(path)
        for call in (store.stat, store.read, store.open, lambda path: store.read_each([path, path])):
            with pytest.raises(NotFoundError, match=path):
                call(path)


def test_stamp_follows_the_content(readable):
    path = readable.put("a", b"one")
    first = readable.store.stat(path)
    assert first == readable.store.stat(path)
    readable.put("a", b"other")
    assert readable.store.stat(path).stamp != first.stamp


def test_read_each_keeps_the_order(readable):
    contents = [str(number).encode() for number in range(40)]
    paths = [readable.put(f"é {content.decode()} [1]+.txt", content) for content in contents]
    assert readable.store.read_each(paths) == contents
    assert readable.store.read_each([]) == []


def test_open_file_seeks(readable, data):
    with readable.store.open(readable.put("a", data)) as file:
        for offset, size in [(600_000, 10), (5, 300_000), (310_000, 7), (699_990, 99), (800_000, 1)]:
            file.seek(offset)
            assert file.read(size) == data[offset : offset + size]
        file.seek(-20, os.SEEK_END)
        file.seek(5, os.SEEK_CUR)
        assert file.read() == data[-15:]


def test_other_libraries_read_an_open_file(readable, data):
    def opened(content):
        return readable.store.open(readable.put("a", content))

    table, parquet, tar, archive = pa.table({"a": [data, b"b"]}), io.BytesIO(), io.BytesIO(), io.BytesIO()
    pq.write_table(table, parquet)
    with tarfile.open(fileobj=tar, mode="w") as writer:
        member = tarfile.TarInfo("a")
        member.size = len(data)
        writer.addfile(member, io.BytesIO(data))
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("a", data)
    with opened(parquet.getvalue()) as file:
        assert pq.ParquetFile(file).read() == table
    with opened(tar.getvalue()) as file, tarfile.open(fileobj=file) as reader:
        assert reader.extractfile("a").read() == data
    with opened(archive.getvalue()) as file:
        assert zipfile.ZipFile(file).read("a") == data
    with opened(gzip.compress(data, 1)) as file:
        assert gzip.GzipFile(fileobj=file).read() == data


def test_used_store_pickles(readable):
    path, store = readable.put("a", b"a"), readable.store
    store.read(path)
    assert len(pickle.dumps(store)) < 1000
    assert pickle.loads(pickle.dumps(store)).read(path) == b"a"


def test_forked_children_use_their_own_connections(remote, data):
    store, big = remote.store, remote.put("big", data)
    paths = [remote.put(str(number), bytes([number]) * 100) for number in range(3)]

    def check(number):
        assert all(store.read(paths[number]) == bytes([number]) * 100 for _ in range(5))
        assert file.read() == data[200_000:]

    with store.open(big) as file:
        file.read(200_000)
        store.read(paths[0])
        parent_ports = {request.port for request in remote.server.requests}
        remote.server.reset()
        children = [multiprocessing.get_context("fork").Process(target=check, args=(n,)) for n in range(3)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0, 0, 0]
        assert not parent_ports & {request.port for request in remote.server.requests}
        check(0)


def test_listing(writable):
    names = ["a", "b/c", "b/d/e", "b/d/f", "bb/g", "z"]
    for name in names:
        writable.put(name, name.encode())
    store, root = writable.store, writable.root
    if writable.server:
        writable.server.page_size = 2
    assert writable.names() == writable.names(depth=3) == names
    assert writable.names(depth=1) == ["a", "z"]
    assert writable.names(depth=2) == ["a", "b/c", "bb/g", "z"]
    assert store.children(root) == ["a", "b", "bb", "z"]
    assert sorted(store.walk(f"{root}/b")) == [store.stat(f"{root}/{name}") for name in names[1:4]]
    for absent in (f"{root}/absent", f"{root}/a"):
        assert list(store.walk(absent)) == store.children(absent) == []


@pytest.mark.parametrize("name", ["a b", "é/ü", "50%20+x", "what?#", "[1]{a,b}&<c>"])
def test_odd_names(writable, name):
    store, path = writable.store, f"{writable.root}/{name}"
    store.put(path, b"\r\n\xff\r")
    store.move(path, f"{path}2")
    assert (writable.names(), store.read(f"{path}2")) == ([f"{name}2"], b"\r\n\xff\r")
    store.delete([f"{path}2"])
    assert writable.names() == []


@pytest.mark.parametrize("size", [0, 10, 256 << 10, 512 << 10, 700_000])
def test_file_appears_whole(writable, small_parts, data, size):
    store, path = writable.store, f"{writable.root}/new/a"
    with store.create(path) as file:
        file.write(data[: size // 2])
        file.write(memoryview(np.frombuffer(data[size // 2 : size], np.uint8)))
        assert not store.exists(path)
    assert store.read(path) == data[:size]


@pytest.mark.parametrize("size", [10, 700_000])
def test_interrupted_write_keeps_the_old_file(writable, small_parts, data, size):
    path = writable.put("a", b"old")
    with pytest.raises(KeyboardInterrupt), writable.store.create(path) as file:
        file.write(data[:size])
        raise KeyboardInterrupt
    assert (writable.names(), writable.store.read(path)) == (["a"], b"old")
    assert not writable.server or writable.server.unfinished_uploads() == 0


def test_one_of_many_creators_wins(writable):
    store, path = writable.store, f"{writable.root}/claim"
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda number: store.put_new(path, bytes([number])), range(8)))
    assert sum(won) == 1
    assert (writable.names(), store.read(path)) == (["claim"], bytes([won.index(True)]))


def test_move_replaces(writable):
    store, source, target = writable.store, writable.put("a", b"new"), writable.put("b/c", b"old")
    store.move(source, target)
    store.move(target, target)
    assert (writable.names(), store.read(target)) == (["b/c"], b"new")
    with pytest.raises(NotFoundError, match=source):
        store.move(source, target)


def test_delete_passes_over_absent_files(writable):
    paths = [writable.put(name, b"x") for name in ("a", "b/c", "b/d/e", "bb")]
    writable.store.delete(iter([paths[0], f"{writable.root}/absent", f"{paths[3]}/below"]))
    writable.store.delete([])
    writable.store.delete_folder(f"{writable.root}/b")
    writable.store.delete_folder(f"{writable.root}/absent")
    assert writable.names() == ["bb"]
