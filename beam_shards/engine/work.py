"""The receipts of units, and the folder that they are kept in until the commit."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypedDict

from beam_shards import storage
from beam_shards.engine.messages import Unit
from beam_shards.errors import NotFoundError
from beam_shards.features.schema import Schema
from beam_shards.features.statistics import Statistics, merge
from beam_shards.sidecars.manifest import Shard

PLAN = "plan.json"


class Receipt(TypedDict, total=False):
    """What a unit did. Receipts add up: numbers are summed, dicts merged and lists joined."""

    name: str
    split: str
    units: int
    resumed: int
    files: list[list[Any]]  # The path and size of each file written.
    read: int
    made: int
    filtered: dict[str, int]
    rejected: int
    reject_files: list[str]
    left_out: dict[str, int]
    reused: int
    tallies: list[list[Any]]  # For `reuse.py`.
    statistics: Statistics
    labels: dict[str, dict[str, int]]
    extents: list[list[int]]  # Each producing unit's number, records and weight.
    spills: list[list[Any]]
    key_spills: list[list[Any]]
    copy_spills: list[list[Any]]
    written: int
    shards: list[tuple[Shard, str]]  # Each with its file of origins.
    digest_terms: list[list[int]]


def add_up(receipts: Iterable[Mapping[str, Any]]) -> Receipt:
    total: dict[str, Any] = {}
    for receipt in receipts:
        for name, value in receipt.items():
            if isinstance(value, list):
                total.setdefault(name, []).extend(value)
            elif not isinstance(value, str):
                merge([{name: value}], total)
    return total  # type: ignore[return-value]


class Sum:
    """Adds up receipts that come in any order. Only their lists are kept, to be joined in the order of the units."""

    def __init__(self) -> None:
        self._numbers: dict[str, Any] = {}
        self._lists: dict[str, dict[str, list[Any]]] = {}
        self._names: set[str] = set()

    def add(self, receipt: Mapping[str, Any]) -> None:
        if receipt["name"] in self._names:
            return
        self._names.add(receipt["name"])
        for name, value in receipt.items():
            if isinstance(value, list):
                parts = self._lists.setdefault(name, {})
                if value and name != "files":  # Those serve only to check the receipt itself.
                    parts[receipt["name"]] = value
            elif not isinstance(value, str):
                merge([{name: value}], self._numbers)

    def total(self) -> Receipt:
        lists = {name: [x for unit in sorted(parts) for x in parts[unit]] for name, parts in self._lists.items()}
        return self._numbers | lists  # type: ignore[return-value]


@dataclass(frozen=True)
class Work:
    """The folder of one fingerprint's unfinished build."""

    path: str

    @staticmethod
    @lru_cache(2)
    def of(path: str, job_id: str) -> "Work":
        """Return one object for all of a job's units in this process, so that it loads each document once."""
        return Work(path)

    @property
    def store(self) -> storage.Store:
        return storage.at(self.path)

    def at(self, *names: str) -> str:
        return storage.join(self.path, *names)

    def save(self, name: str, document: Any) -> None:
        self.store.put(self.at(name), json.dumps(document).encode())

    @cached_property
    def load(self) -> Callable[[str], Any]:
        return lru_cache(16)(lambda name: json.loads(self.store.read(self.at(name))))

    @cached_property
    def schema(self) -> Schema:
        """The schema as planned, in which labels may still be open."""
        return Schema.from_json(self.load(PLAN)["schema"])

    def once(self, unit: Unit, attempt: Callable[[str], Receipt]) -> Receipt:
        """Return the unit's receipt, after running `attempt` in a new folder if there is none.

        Attempts may run at once. Each writes its own files, and the first receipt wins.
        """
        store, path = self.store, self.at("receipts", f"{unit.name}.json")
        if earlier := self._sound_receipt(path):
            return {**earlier, "resumed": 1}
        folder = self.at("units", unit.name, os.urandom(4).hex())
        store.stat(self.at(PLAN))  # It is gone if this attempt comes after the commit.
        try:
            data = json.dumps({**attempt(folder), "name": unit.name, "split": unit.split, "units": 1}).encode()
            won = store.put_new(path, data)
            if not store.exists(self.at(PLAN)):
                store.delete([path])
                raise NotFoundError(f"{storage.redact(self.path)} was removed during the build; run it again")
        except Exception:
            if not store.exists(path):
                store.delete_folder(folder)
            raise
        if not won:
            data = store.read(path)
            store.delete_folder(folder)
        receipt: Receipt = json.loads(data)
        return receipt

    def _sound_receipt(self, path: str) -> Receipt | None:
        try:
            data = self.store.read(path)
        except NotFoundError:
            return None
        try:
            receipt: Receipt = json.loads(data)
            if all(
                self.store.stat(file).size == size and file.startswith(self.path) for file, size in receipt["files"]
            ):
                return receipt
        except (ValueError, NotFoundError):
            pass  # A power cut can leave a file empty, and a folder can be moved.
        self.store.delete([path])
        return None

    def clear_unfinished(self) -> None:
        """Remove what killed attempts left. Only for when no other process can be at work here."""
        finished = {name.removesuffix(".json") for name in self.store.children(self.at("receipts"))}
        for name in set(self.store.children(self.at("units"))) - finished:
            self.store.delete_folder(self.at("units", name))
        for name in ("scratch", "final"):
            self.store.delete_folder(self.at(name))
