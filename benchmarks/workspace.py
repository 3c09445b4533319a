"""The work folder: it makes inputs on demand and runs a job in a clean output folder."""

import hashlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import process
from benchmarks.environments import NotInstalledError, interpreter
from benchmarks.model import Input, Job, Served

_HERE = Path(__file__).parent
_PEERS_CODE = sorted([*_HERE.glob("*.py"), *_HERE.glob("peers/*.py")])


class Workspace(ExitStack):
    """A context: on exit the server stops and, unless `keep`, this run's own files go.

    A job that takes longer than `patience` seconds is ended.
    """

    def __init__(self, folder: Path, keep: bool = False, patience: float = 600) -> None:
        super().__init__()
        self.patience = patience
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))
        self.out = self.scratch / "out"
        self._warm: set[Path] = set()
        if not keep:
            self.callback(shutil.rmtree, self.scratch, ignore_errors=True)

    def time(self, job: Job, name: str, kill_after: float | None = None) -> dict[str, Any]:
        """Run `job` and return its figures. Its log is called `name`; its output stays until the next job."""
        command = self._command(job, self.out)
        _empty(self.out)
        if job.starts_from:
            shutil.copytree(self.make(job.starts_from), self.out, dirs_exist_ok=True)
        if kill_after is not None:
            process.run(command, self._log(f"{name} killed"), self.patience, kill_after)
            if any(self.out.glob("*/*/manifest.json")):
                raise process.FailedError("it had committed by the time it was killed")
        # No job should pay for writing back another's pages.
        os.sync()
        return process.run(command, self._log(name), self.patience, cache=self.out / "cache")

    def summarize(self, job: Job, name: str, kind: str) -> dict[str, Any]:
        """Return the `count` and `digest` of the examples of the job that ran last.

        A peer's are remembered for as long as its inputs and the benchmark's code stay the same. Ours never are.
        """
        if job.peer is None:
            return self._summarize(job, name, kind)
        requirements = job.environment and job.environment.requirements
        recipe = json.dumps([job.call, job.args, job.reader, kind, requirements], default=self._name)
        code = b"".join(path.read_bytes() for path in _PEERS_CODE)
        note = self.folder / "digests" / f"{hashlib.sha256(recipe.encode() + code).hexdigest()[:16]}.json"
        if not note.exists():
            summary = self._summarize(job, name, kind)
            note.parent.mkdir(exist_ok=True)
            note.write_text(json.dumps(summary))
        return json.loads(note.read_text())

    def _name(self, part: Input | Served) -> str:
        return self.make(part.input if isinstance(part, Served) else part).name

    def _summarize(self, job: Job, name: str, kind: str) -> dict[str, Any]:
        source = str(self.out / job.reads) if isinstance(job.reads, str) else job.reads
        args = {"reader": job.reader, "source": source, "kind": kind}
        check = Job("check", "examples:summarize", args, environment=job.environment)
        return process.run(self._command(check, self.out), self._log(f"{name} check"), self.patience)

    def make(self, wanted: Input) -> Path:
        """Return the input's folder, filling it first unless that is done."""
        recipe = json.dumps([wanted.job.call, wanted.job.args], default=self._name)
        name = f"{wanted.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
        folder = (self.folder / "inputs" if wanted.kept else self.scratch) / name
        receipt = folder.with_suffix(".done")
        if not (receipt.exists() and folder.exists()):
            command = self._command(wanted.job, folder)
            print(f"making {name}", file=sys.stderr)
            _empty(folder)
            process.run(command, self._log(name), math.inf if wanted.kept else self.patience)
            receipt.touch()
        return folder / wanted.below

    def prepare(self, jobs: Iterable[Job]) -> int:
        """Make the jobs' environments and lasting inputs, and return an exit status."""
        status = 0
        for job in dict.fromkeys(jobs):
            try:
                interpreter(job.environment, self.folder)
                self._make_kept_inputs(job)
            except (NotInstalledError, process.FailedError) as error:
                print(f"{job.label}: {error}", file=sys.stderr)
                status = 1
        return status

    def warm_up(self) -> None:
        # If this fails, so will the rows, and they say why.
        with suppress(process.FailedError):
            process.run(self._command(Job("warm-up", "ours.prepare:warm_up"), self.out), self._log("warm-up"), 600)

    def warm(self, job: Job) -> None:
        """Make all that the job reads, and bring it into the page cache."""
        for wanted in job.inputs:
            self._read_once(self.make(wanted))

    def _make_kept_inputs(self, job: Job) -> None:
        for wanted in job.inputs:
            if wanted.kept:
                self.make(wanted)
            else:
                self._make_kept_inputs(wanted.job)

    def _read_once(self, folder: Path) -> None:
        if folder in self._warm:
            return
        self._warm.add(folder)
        buffer, seen = bytearray(1 << 20), set()
        for entry in _files(folder):
            # A job's peak memory starts from this process's, so only files with several links are remembered.
            stat = entry.stat()
            if stat.st_ino in seen:
                continue
            if stat.st_nlink > 1:
                seen.add(stat.st_ino)
            with open(entry, "rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    @cached_property
    def _address(self) -> str:
        command = [sys.executable, "-m", "benchmarks.server", str(self.folder)]
        server = self.enter_context(subprocess.Popen(command, cwd=process.ROOT, stdout=subprocess.PIPE))
        self.callback(server.terminate)
        assert server.stdout
        return server.stdout.readline().decode().strip()

    def _command(self, job: Job, out: Path) -> list[str]:
        args = {name: self._resolve(value) for name, value in job.args.items()}
        if isinstance(job.call, tuple):
            words = [self._resolve(word).replace("{out}", str(out)) for word in job.call]
            for name, value in args.items():
                words += [name, str(value)] if name.startswith("--") else ["--set", f"{name}={value}"]
            return [str(Path(sys.executable).with_name("beam-shards")), *words]
        python = interpreter(job.environment, self.folder)
        return [python, "-m", "benchmarks.job", job.call, json.dumps(args | {"out": str(out)})]

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, Served):
            return f"{self._address}/{self.make(value.input).relative_to(self.folder)}"
        return str(self.make(value)) if isinstance(value, Input) else value

    def _log(self, label: str) -> Path:
        return self.folder / "logs" / f"{re.sub(r'[^a-z0-9]+', '-', label.lower()).strip('-')}.log"


def _files(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            yield from _files(entry.path) if entry.is_dir() else [entry]


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
