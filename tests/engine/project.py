"""The small project of `edits.py` on disk, and its builder run from the command, a script or a notebook."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import beam_shards as bs
from tests.support import write_files

BUILDER = """import beam_shards as bs
{code}
class B(bs.Builder):
    sources = bs.Table("rows")
    features = {{"x": bs.Scalar("int64")}}
    {transforms}
    {body}
"""

# One process makes several calls, as in a notebook. Each is a list of the builder's arguments and of those of `build`.
CALLS = """
import json as _json, os as _os
def _call(own, options):
    try:
        if options.pop("preview", False):
            return [int(example["x"]) for example in bs.preview(B(**own), 1000)]
        result = bs.build(B(**own), **{"workers": 1, "progress": False, **options})
        return {"status": result.status, "path": str(result.path), "splits": result.provenance["splits"]}
    except bs.Error as error:
        return {"status": "refused", "error": str(error)}
_results = [_call(*call) for call in _json.loads(_os.environ.pop("CALLS"))]
with open(_os.environ["RESULTS"], "w") as _file:
    _json.dump(_results, _file)
"""

NOTEBOOK = """
import sys
from IPython.core.interactiveshell import InteractiveShell
for cell in sys.argv[1:]:
    InteractiveShell.instance().run_cell(cell, store_history=False).raise_error()
"""


class Project:
    def __init__(self, tmp_path, edit, caller):
        self.tmp_path, self.folder, self.edit, self.caller, self.stage = tmp_path, tmp_path / "project", edit, caller, 0
        transforms = "" if "transforms" in edit.body else "transforms = [bs.Map(f)]"
        builder = BUILDER.format(code=edit.code, transforms=transforms, body=edit.body)
        rows = {f"rows/{k}.jsonl": "".join(f'{{"n": {n}}}\n' for n in range(75 * k, 75 * k + 75)) for k in range(4)}
        write_files(self.folder, {"b.py": builder, **rows, **edit.files})
        self._run(["sh", "-ec", edit.shell[0]]).check_returncode()

    def apply_edit(self):
        self.stage = 1
        if self.edit.change:
            name, old, new = self.edit.change
            path = self.folder / name
            assert not old or old in path.read_text()
            path.unlink() if new is None else path.write_text(path.read_text().replace(old, new) if old else new)
        self._run(["sh", "-ec", self.edit.shell[1]]).check_returncode()
        if (self.tmp_path / "moved").exists():
            self.folder = self.tmp_path / "moved"

    def _run(self, command, **variables):
        environment = {
            **os.environ,
            **self.edit.variables[self.stage],
            "PYTHON": sys.executable,
            "PYTHON_INCLUDE": sysconfig.get_path("include"),
            "PACKAGE": str(Path(bs.__file__).parent),
            "PYTHONPATH": str(self.tmp_path / "lib"),
            "PYTHONDONTWRITEBYTECODE": "1",  # Or the script itself could miss a quick edit of a helper.
            "IPYTHONDIR": str(self.tmp_path / "ipython"),
            **variables,
        }
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=300)

    def call(self, *calls):
        """Each call is a dict of `build`'s options, with perhaps `version`, or is `{"preview": True}`."""
        own = self.edit.arguments[self.stage]
        if self.caller == "command":
            return [self._command(own, options) for options in calls]
        split = [
            (
                {**own, **{n: v for n, v in call.items() if n == "version"}},
                {n: v for n, v in call.items() if n != "version"},
            )
            for call in calls
        ]
        source, results = (self.folder / "b.py").read_text(), self.tmp_path / "results.json"
        (self.folder / "script.py").write_text(source + CALLS)
        command = ["script.py"] if self.caller == "script" else ["-c", NOTEBOOK, source, CALLS]
        run = self._run([sys.executable, *command], CALLS=json.dumps(split), RESULTS=str(results))
        assert run.returncode == 0, run.stdout + run.stderr
        return json.loads(results.read_text())

    def _command(self, own, options):
        command = [sys.executable, "-m", "beam_shards", "show" if "preview" in options else "build", "b.py", "--json"]
        command += [f"--set={name}={value}" for name, value in own.items()]
        if "preview" in options:
            return [example["x"] for example in json.loads(self._run([*command, "-n", "1000"]).stdout)]
        command += [f"--{name}={value}" for name, value in {"workers": 1, **options}.items() if name != "beam_args"]
        run = self._run([*command, *options.get("beam_args", ())])
        assert "Traceback" not in run.stderr, run.stderr
        return {"status": "refused", "error": run.stderr} if run.returncode else json.loads(run.stdout)

    def values(self, result):
        assert result["status"] != "refused", result["error"]
        return sorted(int(example["x"]) for example in bs.load(self.folder / result["path"]))


def cases(edits, every=1):
    """Return every so-many-th edit, each with one of the three callers in turn.

    `BEAM_SHARDS_TEST_EDITS=each` tries every edit, which takes a quarter of an hour, and `all` with every caller.
    """
    wanted, found = os.environ.get("BEAM_SHARDS_TEST_EDITS"), []
    for number, (name, edit) in enumerate(edits.items()):
        if wanted or not number % every:
            callers = edit.only_in if wanted == "all" else [edit.only_in[number % len(edit.only_in)]]
            found += [pytest.param(edit, caller, id=f"{name}, {caller}") for caller in callers]
    return found
