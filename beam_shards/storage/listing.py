"""Find the files that a folder, a glob or a brace pattern names."""

import contextlib
import contextvars
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from braceexpand import braceexpand

from beam_shards import storage
from beam_shards.errors import NotFoundError, UsageError
from beam_shards.storage.remote import concurrently
from beam_shards.storage.urls import is_web, split_query

MOST_EXPANSIONS = 1_000_000

_WILD = re.compile(r"[*?\[{]")
_BRACES = re.compile(r"\{.*(?:,|\.\.)")
_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|\*|\?|\[!?+[^\]/]+\]|.", re.DOTALL)
_GLOB_MEANING = {"**/": "((?:.*/)?)", "**": "(.*)", "*": "([^/]*)", "?": "[^/]"}
_CLUTTER = re.compile(r"(?:^|/)(?:\.|__MACOSX/|__pycache__/|(?i:thumbs\.db|desktop\.ini)$|_SUCCESS$)")


class File(NamedTuple):
    """An input file. `name` is its path below the listing's root, and so the same wherever that is."""

    name: str
    path: str
    size: int
    stamp: str


class Listing(NamedTuple):
    """Files by name, or as braces spell them out, and how many were passed over as clutter."""

    root: str
    files: list[File]
    ignored: int

    @property
    def stamps(self) -> dict[str, str]:
        return {file.name: file.stamp for file in self.files}


def is_clutter(name: str) -> bool:
    """Say whether a relative path is hidden, or something that a file manager or a job left behind."""
    return _CLUTTER.search(name) is not None


def glob_regex(pattern: str) -> re.Pattern[str]:
    """Compile a glob that ignores letter case, in which only `**` crosses folders. Stars are groups."""

    def translate(token: str) -> str:
        if token.startswith("[") and len(token) > 1:
            members = re.escape(token[1:-1].removeprefix("!")).replace("\\-", "-")
            if any(low > high for low, high in re.findall(r"(.)-(.)", token[1:-1].removeprefix("!"))):
                return re.escape(token)  # No range runs backwards, so this is a name such as `[2024-01]`.
            return f"(?:(?!/)[{'^' * (token[1] == '!')}{members}]|{re.escape(token)})"
        return _GLOB_MEANING.get(token) or re.escape(token)

    return re.compile("".join(map(translate, _GLOB_TOKEN.findall(pattern))) + r"\Z", re.I | re.DOTALL)


Restamp = Callable[[list[File]], list[File]]

_restamp: contextvars.ContextVar[Restamp | None] = contextvars.ContextVar("restamp", default=None)


@contextlib.contextmanager
def restamped_by(restamp: Restamp) -> Iterator[None]:
    """Pass the files of each listing through a function, which may give them the stamps of equal, earlier files."""
    token = _restamp.set(restamp)
    try:
        yield
    finally:
        _restamp.reset(token)


def find(pattern: storage.PathLike, *, output: str | None = None, options: Mapping[str, Any] | None = None) -> Listing:
    """List one file, all below a folder, or what matches a pattern; never nothing.

    Files in the folder `output`, and in any built dataset below the root, are left out.
    """
    found, restamp = _find(storage.normalize(pattern), output, options), _restamp.get()
    return found._replace(files=restamp(found.files)) if restamp else found


def _find(path: str, output: str | None, options: Mapping[str, Any] | None) -> Listing:
    store = storage.at(path, options)
    base, query = split_query(path)
    root, rest = _split_root(store, base)
    if not rest and (is_web(path) or store.exists(path)):
        root, name = base.rsplit("/", 1)
        if is_web(path) and base.count("/") == 2:  # Only a host, and perhaps a password, which is no name.
            root, name = base, "index"
        return Listing((root or "/") + query, [File(name, *store.stat(path))], 0)
    root += query
    globs = _expand(rest) if rest else ["**"]
    if not any("*" in glob if is_web(path) else _WILD.search(glob) for glob in globs):
        names = list(dict.fromkeys(globs))
        files = concurrently(lambda name: File(name, *store.stat(storage.join(root, name))), names)
        return Listing(root, files, 0)
    skip = len(root.rstrip("/")) + 1
    depth = None if "**" in "".join(globs) else 1 + max(glob.count("/") for glob in globs)
    found = _without_output([File(e.path[skip:], *e) for e in store.walk(root, depth)], root, output)
    if rest:
        matchers = [glob_regex(glob).match for glob in globs]
        found = [file for file in found if any(match(file.name) for match in matchers)]
    files = sorted(file for file in found if not is_clutter(file.name))
    if not files:
        problem = "no file matches this pattern" if rest else "no such file or folder, or an empty one"
        raise NotFoundError(f"{path}: {problem}; check the path")
    return Listing(root, files, len(found) - len(files))


def _split_root(store: storage.Store, path: str) -> tuple[str, str]:
    """Cut a path before its first wild part. A name such as `shots [1]` that exists is not wild."""
    parts, remote = path.split("/"), storage.is_remote(path)
    for place in range(3 if remote else 1, len(parts)):
        root, part = "/".join(parts[:place]) or "/", parts[place]
        if is_web(path):
            wild = "*" in part or "{" in part
        elif "*" in part or (remote and _BRACES.search(part)):  # Braces must not need the right to list.
            wild = True
        else:
            wild = bool(_WILD.search(part)) and part not in store.children(root)
        if wild:
            return root, "/".join(parts[place:])
    return path, ""


def _expand(pattern: str) -> list[str]:
    try:
        names = list(islice(braceexpand(pattern, escape=False), MOST_EXPANSIONS + 1))
    except ValueError:  # UnbalancedBracesError, which the package's type stubs leave out.
        raise UsageError(f"the braces in {pattern!r} do not pair up; write e.g. {{000..099}}") from None
    if len(names) > MOST_EXPANSIONS:
        raise UsageError(f"{pattern!r} names more than {MOST_EXPANSIONS:,} files; use a narrower range")
    return names


def _without_output(files: list[File], root: str, output: str | None) -> list[File]:
    built = tuple(_built_folders(files, root, output))
    return [file for file in files if not file.name.startswith(built)] if built else files


def _built_folders(files: list[File], root: str, output: str | None) -> Iterable[str]:
    """Yield the folders of built versions, and the output folder. Refuse an output that would hide input."""
    versions = [f.name.removesuffix("build/build.json") for f in files if f.name.endswith("/build/build.json")]
    yield from versions
    if not output:
        return
    spellings = [(root, output)]
    # Links can hide that the output is below the root, and so can resolving them.
    if not storage.is_remote(output) and not storage.is_remote(root):
        spellings.append((os.path.realpath(root), os.path.realpath(output)))
    for above, below in spellings:
        if below == above or not below.startswith(prefix := storage.join(above, "")):
            continue
        folder = storage.join(below.removeprefix(prefix), "")
        inside = [file.name.removeprefix(folder) for file in files if file.name.startswith(folder)]
        # A version that is being moved into place, or has lost its build folder, is ours too.
        marks = (re.match(r"\.work-([^/]+)/|([^/]+)/(?:manifest\.json$|build/build\.json$)", name) for name in inside)
        ours = tuple({f"{mark[1] or mark[2]}/" for mark in marks if mark})
        for name in inside:
            is_note = re.search(r"^[^/]+\.(?:html?|md|log)$", name, re.I)
            if not (name.startswith(ours) or is_clutter(name) or is_note):
                raise UsageError(
                    f"the output folder {storage.redact(output)} is part of the input {storage.redact(root)}, and "
                    f"holds {name}, which would be left out; choose another output folder or dataset name, "
                    "or move that file away"
                )
        yield folder
