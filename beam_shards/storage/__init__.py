"""One small interface over local files, GCS, S3 and HTTP. All file access goes through it."""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from beam_shards.errors import UsageError, explaining_lost_folder
from beam_shards.storage.base import Entry, Store
from beam_shards.storage.local import LocalStore
from beam_shards.storage.urls import is_web, redact, split_query

__all__ = [
    "INPUTS_EVENT",
    "READ_EVENT",
    "Entry",
    "PathLike",
    "Store",
    "at",
    "is_remote",
    "join",
    "normalize",
    "read_bytes",
    "redact",
]

PathLike = str | os.PathLike[str]

READ_EVENT = "beam_shards.read_bytes"
"""The audit event for a file that is read for the user's code. Its argument is the path."""

INPUTS_EVENT = "beam_shards.read_inputs"
"""The audit event for local input files that a source has read whole. It has their paths, and their contents."""

_LOCAL = LocalStore()
# Imported on first use: each vendor's SDK takes a good part of a second to load.
_REMOTE = {"gs": "gcs.GcsStore", "s3": "s3.S3Store", "http": "http.HttpStore", "https": "http.HttpStore"}


def is_remote(path: str) -> bool:
    return "://" in path


def at(path: str, options: Mapping[str, Any] | None = None) -> Store:
    """Return the store that holds `path`. Stores are cheap to make, and can be pickled."""
    if not is_remote(path):
        return _LOCAL
    scheme = path.partition("://")[0]
    if scheme not in _REMOTE:
        raise UsageError(f"cannot open a {scheme}:// address; use a local path, gs://, s3:// or https://")
    module, name = _REMOTE[scheme].split(".")
    store: Store = getattr(importlib.import_module(f"{__name__}.{module}"), name)(options or {})
    return store


def normalize(path: PathLike) -> str:
    """Return `path` as text that means the same from any working directory, with no final slash."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected a path, got {type(path).__name__}; pass a string or a pathlib.Path")
    text = os.fspath(path).removeprefix("file://")
    if is_remote(text):
        return join(text)
    try:
        return os.path.abspath(os.path.expanduser(text))
    except FileNotFoundError:
        with explaining_lost_folder():  # Entered only now, as this function may run for each example.
            raise


def join(folder: str, *names: str) -> str:
    """Return the path of something below a folder. The query of a web address stays at the end."""
    base, query = split_query(folder)
    if is_web(base):
        names = tuple(name.replace("?", "%3F").replace("#", "%23") for name in names)
    return "/".join([base.rstrip("/"), *names]) + query


def read_bytes(path: PathLike) -> bytes:
    """Return the content of a local, `gs://`, `s3://` or `https://` file."""
    text = normalize(path)
    sys.audit(READ_EVENT, text if is_remote(text) else os.path.expanduser(os.fspath(path).removeprefix("file://")))
    return at(text).read(text)
