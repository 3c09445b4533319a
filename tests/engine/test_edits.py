"""No edit leaves a build stale, and no harmless one makes it start again. The oracle is a clean build.

Each edit is tried from one of the three callers, in turn. With `BEAM_SHARDS_TEST_ALL_EDITS=1` each is tried from all
three, and with every way of running, which takes about half an hour.
"""

import os

import pytest

from tests.cloud.loose import dask_cluster
from tests.engine.edits import CHANGES, NO_CHANGES
from tests.engine.project import Project

TRIES_ALL = bool(os.environ.get("BEAM_SHARDS_TEST_ALL_EDITS"))


def cases(edits, every=1):
    for number, (name, edit) in enumerate(edits.items()):
        if TRIES_ALL or not number % every:
            callers = edit.only_in if TRIES_ALL else [edit.only_in[number % len(edit.only_in)]]
            yield from (pytest.param(edit, caller, id=f"{name}, {caller}") for caller in callers)


def leave_unfinished(project):
    """Build with a claim in the way. All units finish, and the build fails just before it would publish."""
    blocker = project.folder / "unfinished/b/1.0.0"
    blocker.parent.mkdir(parents=True)
    blocker.touch()
    return blocker


@pytest.mark.parametrize(("edit", "caller"), cases(CHANGES))
def test_after_an_edit_no_build_gives_the_old_values(tmp_path, edit, caller):
    project = Project(tmp_path, edit, caller)
    blocker = leave_unfinished(project)
    first, failed = project.call({"out": "out"}, {"out": "unfinished"})
    assert failed["status"] == "refused"
    blocker.unlink()
    (blocker.parent / ".work-1.0.0/claim.json").unlink(missing_ok=True)
    assert list(blocker.parent.glob(".work-1.0.0/*/receipts/*.json"))
    before = project.values(first)

    project.apply_edit()
    clean, again, resumed, incremental = project.call(
        {"out": "clean", "workers": 2},
        {"out": "out"},
        {"out": "unfinished"},
        {"out": "out", "version": "2", "base": "1.0.0"},
    )
    assert project.values(clean) != before
    assert again["status"] == "refused"
    assert "built from something else" in again["error"]
    assert project.values(resumed) == project.values(incremental) == project.values(clean)


@pytest.mark.parametrize(("edit", "caller"), cases(NO_CHANGES))
def test_after_a_harmless_edit_a_build_is_up_to_date_and_reuses_everything(tmp_path, edit, caller):
    project = Project(tmp_path, edit, caller)
    (first,) = project.call({"out": "out"})
    before = project.values(first)
    project.apply_edit()
    raised = {"out": "out", "base": "1.0.0", **({} if "version" in edit.body else {"version": "1.1.0"})}
    again, incremental = project.call({"out": "out", "version": "1.0.0", "workers": 2}, raised)
    assert again["status"] == "up to date", again
    assert incremental["splits"]["train"]["reused_records"] == 300, incremental
    assert project.values(incremental) == before


@pytest.fixture(scope="module")
def on_dask(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as arguments:
        yield arguments


@pytest.mark.parametrize(("edit", "caller"), cases(CHANGES, every=5))
def test_every_way_of_running_gives_the_same_values(tmp_path, on_dask, edit, caller):
    project = Project(tmp_path, edit, caller)
    shown, one, two = project.call({"preview": True}, {"out": "one"}, {"out": "two", "workers": 2})
    assert sorted(shown) == project.values(one) == project.values(two)
