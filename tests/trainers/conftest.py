import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import build
from tests.trainers.programs.common import COUNT

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    return build(tmp_path_factory.mktemp("rows"), [{"n": n} for n in range(COUNT)], shuffle=False, num_shards=2).path


@pytest.fixture
def run_ranks(rows, tmp_path):
    """Run a module of `programs/` in one process for each rank, and return what each reports."""

    def run_ranks(program, ranks):
        ports = [free_port() for _ in range(ranks)]
        processes = []
        for rank in range(ranks):
            environment = {**os.environ, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
            if ranks > 1:
                environment |= _cluster_variables(program, rank, ports)
            command = [sys.executable, "-m", f"tests.trainers.programs.{program}", rows, str(rank), str(ranks)]
            with open(tmp_path / f"{rank}.log", "w") as log:
                processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=log, stderr=log))
        try:
            for rank, process in enumerate(processes):
                assert process.wait(timeout=400) == 0, (tmp_path / f"{rank}.log").read_text()[-4000:]
        finally:
            for process in processes:
                process.kill()
        return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]

    return run_ranks


def _cluster_variables(program, rank, ports):
    if program == "under_tensorflow":
        cluster = {"worker": [f"localhost:{port}" for port in ports]}
        return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})}
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(ports[0]), "GLOO_SOCKET_IFNAME": "lo"}
    variables |= {"WORLD_SIZE": str(len(ports)), "LOCAL_RANK": str(rank)}
    # Lightning's own launcher sets no RANK, so there a loader cannot know its rank before the process group exists.
    return variables if program in ("under_lightning", "under_fabric") else {**variables, "RANK": str(rank)}
