"""No edit leaves a build stale. The oracle is a clean build."""

import pytest

from tests.engine.edits import CHANGES
from tests.engine.project import Project, cases


def leave_unfinished(project):
    """Put a file where the version is to go. All units then finish, and the build fails as it publishes."""
    blocker = project.folder / "unfinished/b/1.0.0"
    blocker.parent.mkdir(parents=True)
    blocker.touch()
    return blocker


@pytest.mark.parametrize(("edit", "caller"), cases(CHANGES, every=10))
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
        {"out": "clean"},
        {"out": "out"},
        {"out": "unfinished"},
        {"out": "out", "version": "2", "base": "1.0.0"},
    )
    assert project.values(clean) != before
    assert again["status"] == "refused"
    assert "built from something else" in again["error"]
    assert project.values(resumed) == project.values(incremental) == project.values(clean)
