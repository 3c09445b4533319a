"""`show`, `preview`, one worker, two workers and a cluster give the same values."""

import os
import sys

import pytest

from tests.engine.edits import CHANGES
from tests.engine.project import Project, cases
from tests.servers.dask import dask_cluster


@pytest.mark.parametrize(("edit", "caller"), cases(CHANGES, every=22))
def test_every_way_of_running_gives_the_same_values(tmp_path, edit, caller):
    project = Project(tmp_path, edit, caller)
    shown, one, two = project.call({"preview": True}, {"out": "one"}, {"out": "two", "workers": 2})
    assert sorted(shown) == project.values(one) == project.values(two)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.mark.parametrize(("edit", "caller"), cases(CHANGES, every=22))
def test_a_cluster_gives_the_same_values(tmp_path, dask, edit, caller):
    """As the manual asks, paths mean the same on all its machines, and they have the same variables."""
    from distributed import Client

    def enter(folder, variables):
        os.chdir(folder)
        sys.path[0] = folder
        os.environ.pop("LEVEL", None)
        os.environ.update(variables)

    project = Project(tmp_path, edit, caller)
    with Client(dask.args[1].partition("=")[2]) as client:
        client.run(enter, str(project.folder), edit.variables[0])
    local, spread = project.call({"out": "local"}, {"out": "cluster", "workers": 2, "beam_args": dask.args})
    assert project.values(spread) == project.values(local)
