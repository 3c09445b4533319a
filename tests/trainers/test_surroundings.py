"""Notebooks, start methods, read-only installs, and the libraries that users have beside ours."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbclient
import nbformat
import pytest
from packaging.requirements import Requirement

import beam_shards as bs
from beam_shards.private_folder import private_folder
from tests.support import build, image_folder

ROOT = Path(__file__).parents[2]

DECLARE = """
import beam_shards as bs

def double(example):
    return {"n": 2 * example["n"]}

class Numbers(bs.Builder):
    sources = bs.Generate(lambda n: [{"n": n}], range(50), stamp="1")
    transforms = [bs.Map(double)]
"""

READ = """
ds = bs.load("out/numbers").map(double)
loader = ds.to_torch(8, num_workers=1, multiprocessing_context="spawn")
print(sum(batch["n"].sum().item() for batch in loader))
"""


def test_a_builder_in_a_jupyter_cell_builds_with_one_progress_bar_and_loads(tmp_path):
    cells = [DECLARE, 'result = bs.build(Numbers(), "out")', READ, 'bs.build(Numbers(seed=1), "out")', "ds"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    client = nbclient.NotebookClient(
        notebook, timeout=200, allow_errors=True, resources={"metadata": {"path": tmp_path}}
    )
    client.execute(env={**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"})
    declared, (bar,), (total,), (error,), (shown,) = (cell.outputs for cell in notebook.cells)
    assert declared == []
    assert re.match(r'<b>Built</b> <progress value="1\.000">', bar.data["text/html"])
    assert total.text == f"{4 * sum(range(50))}\n"
    assert "overwrite=True" in error.evalue and "--" not in error.evalue
    assert "<table" in shown.data["text/html"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_the_readmes_example_runs_under_any_start_method(tmp_path, method):
    build(tmp_path / "out", bs.ImageFolder(image_folder(tmp_path / "photos")), name="flowers")
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    start = f"import multiprocessing\nmultiprocessing.set_start_method({method!r}, force=True)\n"
    (tmp_path / "train.py").write_text(f"{start}{example}print(len(labels))\n")
    assert subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, text=True) == "6\n"


SPAWNING = """
import sys
import beam_shards as bs

SCALE = 1

def prepare(worker):
    global SCALE
    SCALE = 100

def scale(example):
    return {"n": SCALE * example["n"]}

if __name__ == "__main__":
    offset = 1
    ds = bs.load(sys.argv[1]).map(scale).map(lambda example: {"n": example["n"] + offset})
    how = {"num_workers": 1, "multiprocessing_context": "spawn", "worker_init_fn": prepare}
    print(next(iter(ds.to_torch(3, collate=lambda examples: [int(each["n"]) for each in examples], **how))))
"""


def test_lambdas_reach_spawned_workers_and_a_scripts_functions_see_the_workers_variables(tmp_path, rows):
    (tmp_path / "train.py").write_text(SPAWNING)
    assert subprocess.check_output([sys.executable, tmp_path / "train.py", rows], text=True) == "[1, 101, 201]\n"


def test_a_read_only_install_with_no_home_reads_packed_shards_and_keeps_its_kernels(tmp_path):
    """A file stands where each cache folder would be made. Unlike a mode, that stops root too."""
    path = build(tmp_path, [{"n": n} for n in range(9)], sinks=[bs.TFRecord("gzip")]).path
    package = shutil.copytree(ROOT / "beam_shards", tmp_path / "lib/beam_shards", ignore=lambda *_: ["__pycache__"])
    for blocked in (package / "kernels/__pycache__", tmp_path / "home"):
        blocked.touch()
    (temporary := tmp_path / "tmp").mkdir()
    environment = {"HOME": str(tmp_path / "home"), "TMPDIR": str(temporary), "PYTHONPATH": str(package.parent)}
    script = "import sys, beam_shards as bs; print(bs.__file__, next(bs.load(sys.argv[1]).batches(9))['n'].sum())"
    output = subprocess.check_output([sys.executable, "-c", script, path], env=environment, cwd=temporary, text=True)
    assert output == f"{package}/__init__.py 36\n"
    (folder,) = temporary.iterdir()
    assert list(folder.rglob("*.nbi")) and list(folder.glob("*.cached"))


def test_a_temporary_folder_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first = private_folder()
    assert private_folder() == first
    os.chmod(first, 0o777)
    assert private_folder() != first


def test_linux_on_arm_needs_no_library_that_has_no_wheel_for_it():
    requirements = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (marker,) = (each.marker for each in requirements if each.name == "cykooz-resizer")
    platforms = [("linux", "aarch64"), ("linux", "x86_64"), ("darwin", "arm64")]
    needed = [marker.evaluate({"sys_platform": system, "platform_machine": machine}) for system, machine in platforms]
    assert needed == [False, True, True]


def test_tokenized_text_trains_a_language_model_under_hugging_faces_trainer(tmp_path):
    import transformers

    name, texts = "openai-community/gpt2", [f"Sentence {n} is {'very ' * n}short." for n in range(8)]
    built = build(tmp_path, [{"text": text} for text in texts], transforms=[bs.Tokenize("text", name)], shuffle=False)
    ds, tokenizer = bs.load(built.path), transformers.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    assert [example["input_ids"].tolist() for example in ds] == tokenizer(texts)["input_ids"]
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8))
    arguments = transformers.TrainingArguments(tmp_path / "run", max_steps=2, use_cpu=True, save_strategy="no")
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    result = transformers.Trainer(model, arguments, collator, train_dataset=ds).train()
    assert result.global_step == 2
    assert 9 < result.training_loss < 12  # An untrained model's loss is near log(50,257).
