"""Find the examples that are in two splits, by their indexes alone and in bounded memory."""

import itertools
from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from beam_shards.audit.compare import found_in, hashes_and_keys, shares
from beam_shards.ragged import Ragged
from beam_shards.reader.records.split import SplitReader

_SHOWN = 5


class Leak(TypedDict):
    """`count` examples of the first split are also in the second. `keys` are pairs of some of them."""

    splits: list[str]
    count: int
    keys: list[list[str]]


def find_leaks(splits: Mapping[str, SplitReader]) -> list[Leak]:
    """Find the examples that are in two splits, whatever their keys. All but the largest split are held."""
    largest, *others = sorted(splits, key=lambda name: -len(splits[name]))
    leaks: dict[tuple[int, int], Leak] = {}
    names = [largest, *others]
    for in_share in shares(sum(len(splits[name]) for name in others)):
        parts = [
            (hashes[chosen], keys[chosen].packed(), np.full(chosen.sum(), number))
            for number, name in enumerate(others, 1)
            for hashes, keys in hashes_and_keys(splits[name])
            for chosen in [in_share(hashes)]
        ]
        held, owners = (np.concatenate([part[column] for part in parts]) for column in (0, 2))
        order = held.argsort(kind="stable")
        held, owners, held_keys = (held[order], owners[order], Ragged.concat([part[1] for part in parts])[order])
        # Each leaked example is counted against the largest split that has it.
        first = held.searchsorted(held)
        twin_owners = owners[first]
        twins: dict[int, str] = {}
        in_largest = np.zeros(len(held), bool)
        for hashes, keys in hashes_and_keys(splits[largest]):
            found, places = found_in(held, hashes)
            in_largest[places[found]] = True
            for number in np.unique(owners[places[found]]):
                shown = np.flatnonzero(found & (owners[places] == number))[:_SHOWN]
                twins.update(zip(places[shown].tolist(), keys[shown].to_texts(), strict=True))
        twin_owners[in_largest[first]] = 0
        leaked = np.flatnonzero(twin_owners != owners)
        for pair in sorted(set(zip(owners[leaked].tolist(), twin_owners[leaked].tolist(), strict=True))):
            rows = leaked[(owners[leaked] == pair[0]) & (twin_owners[leaked] == pair[1])]
            leak = leaks.setdefault(pair, {"splits": [names[number] for number in pair], "count": 0, "keys": []})
            leak["count"] += len(rows)
            named = (row for row in rows.tolist() if pair[1] or first[row] in twins)
            for row in itertools.islice(named, _SHOWN - len(leak["keys"])):
                own, twin = held_keys[np.array([row, first[row]])].to_texts()
                leak["keys"].append([own, twin if pair[1] else twins[first[row]]])
    return list(leaks.values())
