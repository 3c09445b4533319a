import numpy as np
import pytest

import beam_shards as bs
from tests.support import build, by_key, rows


def numbered(count):
    return [{"n": n} for n in range(count)]


def test_counts_account_for_every_example(tmp_path):
    def fussy(example):
        return {"n": 12 // (example["n"] - 5)}

    transforms = [bs.FlatMap(lambda x: [x] * (x["n"] % 3)), bs.Filter(lambda x: x["n"] != 2), bs.Map(fussy)]
    result = build(tmp_path, numbered(9), transforms=transforms, max_rejects=2, shuffle=False)
    assert result.counts["train"] == {"read": 9, "made": 3, "filtered": 5, "rejected": 2, "written": 5}
    assert bs.load(result.path).keys() == ["0:1#0", "0:4#0", "0:7#0", "0:8#0", "0:8#1"]


def test_an_exception_shows_its_key_and_the_users_own_traceback(tmp_path):
    def invert(example):
        return {"n": 1 / (example["n"] - 200)}

    with pytest.raises(bs.RejectsError, match=r"'0:200'.*Map\(invert\) raised ZeroDivisionError") as error:
        build(tmp_path, numbered(300), transforms=[bs.Map(invert)])
    assert 'return {"n": 1 / (example["n"] - 200)}' in str(error.value)
    assert "beam_shards/" not in str(error.value)


def test_a_build_in_which_all_fail_stops_in_the_sample(tmp_path):
    calls = []
    with pytest.raises(bs.RejectsError, match="return the example"):
        build(tmp_path, numbered(50_000), transforms=[bs.Map(calls.append)])
    assert len(calls) < 100


def test_a_storage_fault_in_a_function_is_never_a_reject(tmp_path):
    def fetch(example):
        if example["n"] == 200:
            raise bs.StorageError("the bucket is down")
        return example

    with pytest.raises(bs.StorageError):
        build(tmp_path, numbered(300), transforms=[bs.Map(fetch)], max_rejects="100%")


def test_an_empty_split_is_an_error(tmp_path):
    with pytest.raises(bs.BuildError, match="all 5 were filtered out"):
        build(tmp_path, numbered(5), transforms=[bs.Filter(lambda _: False)])


def test_a_filter_that_passes_only_late_examples_builds(tmp_path):
    result = build(tmp_path, numbered(5000), transforms=[bs.Filter(lambda x: x["n"] in (3000, 4999))])
    assert sorted(example["n"] for example in bs.load(result.path)) == [3000, 4999]


def test_randomness_follows_seed_and_key(tmp_path):
    def draws(name, examples, seed):
        noise = bs.Map(lambda _, rng: {"x": rng.random()}, rng=True)
        path = build(tmp_path / name, examples, transforms=[noise], seed=seed).path
        return {key: example["x"] for key, example in by_key(bs.load(path)).items()}

    examples = [(f"k{n}", {}) for n in range(20)]
    first = draws("a", examples, 0)
    assert len(set(first.values())) == 20
    assert draws("b", examples[::-1], 0) == first
    assert set(draws("c", examples, 1).values()).isdisjoint(first.values())


class Counting:
    def __init__(self, log):
        self.log = log

    def setup(self):
        with open(self.log, "a") as file:
            file.write("x")
        self.offset = 10

    def __call__(self, example):
        return {"n": example["n"] + self.offset}


@pytest.mark.parametrize("workers", [1, 2])
def test_setup_runs_once_a_process(tmp_path, workers):
    source = bs.Generate(lambda n: [{"n": n}], range(30), stamp="1")
    transforms = [bs.Map(Counting(tmp_path / "log"))]
    result = build(tmp_path, source, transforms=transforms, workers=workers, isolated=True)
    assert sorted(example["n"] for example in bs.load(result.path)) == list(range(10, 40))
    assert 1 <= len((tmp_path / "log").read_text()) <= workers + 1  # The sample has a process of its own.
    assert build(tmp_path, source, transforms=transforms, isolated=True).up_to_date


def test_map_batches_gets_columns_cut_by_position(tmp_path):
    def describe(batch):
        return {"double": batch["n"] * 2, "first": [batch["__key__"][0]] * len(batch["n"])}

    ds = bs.load(build(tmp_path, numbered(250), transforms=[bs.MapBatches(describe, 100)], shuffle=False).path)
    assert [(x["double"], x["first"]) for x in ds] == [(2 * n, f"0:{n // 100 * 100}") for n in range(250)]


def test_map_batches_may_change_the_number_of_rows(tmp_path):
    def run(function):
        result = build(tmp_path, numbered(4), transforms=[bs.MapBatches(function)], shuffle=False, overwrite=True)
        return bs.load(result.path).keys()

    assert run(lambda batch: {"n": batch["n"][:2]}) == ["0:0#0", "0:0#1"]
    assert run(lambda batch: {name: column[1::2] for name, column in batch.items()}) == ["0:1", "0:3"]
    assert run(lambda batch: {name: [column[1]] * 2 for name, column in batch.items()}) == ["0:1#0", "0:1#1"]


def test_map_batches_rejects_only_the_example_at_fault(tmp_path):
    invert = bs.MapBatches(lambda batch: {"x": [1 / (int(n) - 7) for n in batch["n"]]})
    result = build(tmp_path, numbered(20), transforms=[invert], max_rejects=1)
    assert {f"0:{n}" for n in range(20)} - set(bs.load(result.path).keys()) == {"0:7"}


def test_rename_and_fields_left_out(tmp_path):
    settings = {"transforms": [bs.Rename(a="b")], "features": {"b": bs.Scalar("int8")}}
    result = build(tmp_path, [{"a": 1, "extra": 2}], **settings)
    assert list(bs.load(result.path)) == [{"b": 1, "__key__": "0:0"}]
    assert result.provenance["splits"]["train"]["left_out_fields"] == ["extra"]
    with pytest.raises(bs.RejectsError, match="would get one name"):
        build(tmp_path / "clash", [{"a": 1, "b": 2}], **settings)


@pytest.mark.parametrize("shuffle", [True, False])
def test_dedup_keeps_the_smallest_key_of_each_copy(tmp_path, shuffle):
    def make(part):
        return [(f"{(n * 7 + part) % 1000:03}-{part}", {"text": f"t{n % 90}", "part": part}) for n in range(200)]

    smallest = {}
    for key, example in sorted(pair for part in range(5) for pair in make(part)):
        smallest.setdefault(example["text"], key)
    source = bs.Generate(make, range(5))
    result = build(tmp_path, source, transforms=[bs.Dedup("text")], shuffle=shuffle, num_shards=3)
    assert {example["text"]: example["__key__"] for example in bs.load(result.path)} == smallest
    assert result.counts["train"]["filtered"] == 910
    assert result.manifest["splits"]["train"]["statistics"]["text"]["bytes"]["count"] == 90


@pytest.mark.parametrize("seed", range(4))
def test_dedup_drops_nothing_else_however_short_the_keys(tmp_path, seed):
    examples = [(f"{n:x}", {"n": n // 2}) for n in range(256, 4096)]
    result = build(tmp_path, examples, transforms=[bs.Dedup()], seed=seed)
    assert sorted(bs.load(result.path).keys()) == [key for key, _ in examples[::2]]


@pytest.mark.parametrize("drop", [False, True])
def test_pack_keeps_every_token_in_order(tmp_path, drop):
    documents = [list(range(1, n)) for n in range(1, 60)]
    pack = bs.Pack("ids", 64, eos=99, drop_remainder=drop)
    result = build(tmp_path, rows({"ids": ids} for ids in documents), transforms=[pack], shuffle=False)
    tokens = [token for ids in documents for token in [*ids, 99]]
    packed = list(bs.load(result.path))
    assert {len(example["ids"]) for example in packed} == {64}
    real = np.concatenate([example["ids"][: example["ids_length"]] for example in packed]).tolist()
    assert real == (tokens[: len(tokens) // 64 * 64] if drop else tokens)
    assert result.provenance["splits"]["train"]["filtered_by"].get("Pack remainder", 0) == drop


class FirstOfEach:
    def setup(self):
        self.seen = set()

    def __call__(self, example):
        return example["n"] not in self.seen and not self.seen.add(example["n"])


def test_the_sample_leaves_no_trace_in_functions_or_inputs(tmp_path):
    counter = 0

    def halve(row):
        row["n"] /= 2
        yield row

    def count(example):
        nonlocal counter
        counter += 1
        return {**example, "count": counter}

    transforms = [bs.Filter(FirstOfEach()), bs.Map(count)]
    result = build(tmp_path, bs.Generate(halve, numbered(300)), transforms=transforms, shuffle=False, isolated=True)
    assert [(example["n"], example["count"]) for example in bs.load(result.path)] == [
        (n / 2, n + 1) for n in range(300)
    ]
    with pytest.raises(bs.UsageError, match="iterator"):
        bs.Generate(list, [iter("ab")])


def test_generate_sets_its_callable_up(tmp_path):
    class Repeating(Counting):
        def __call__(self, n):
            yield super().__call__({"n": n})

    assert bs.load(build(tmp_path, bs.Generate(Repeating(tmp_path / "log"), [1])).path)[0]["n"] == 11


def test_a_batch_that_is_tried_again_starts_from_its_own_values(tmp_path):
    def extend(batch):
        for ids in batch["ids"]:
            ids.append(99 // (3 - ids[0]))
        return batch

    result = build(tmp_path, [{"ids": [n]} for n in range(5)], transforms=[bs.MapBatches(extend)], max_rejects=1)
    assert sorted(example["ids"].tolist() for example in bs.load(result.path)) == [[0, 33], [1, 49], [2, 99], [4, -99]]


def test_tensors_are_taken_as_they_are_when_yielded(tmp_path):
    torch = pytest.importorskip("torch")

    def embed(_):
        total, weight = torch.zeros(1, dtype=torch.bfloat16), torch.ones(1, requires_grad=True)
        for n in range(3):
            total += 1
            yield {"total": total, "scaled": weight * n}

    ds = bs.load(build(tmp_path, bs.Generate(embed, [0]), shuffle=False).path)
    assert [(example["total"][0], example["scaled"][0]) for example in ds] == [(1, 0), (2, 1), (3, 2)]
