"""What changes no example must not make a build start again."""

import pytest

from tests.engine.edits import NO_CHANGES
from tests.engine.project import Project, cases


@pytest.mark.parametrize(("edit", "caller"), cases(NO_CHANGES, every=4))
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
