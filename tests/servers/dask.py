"""A Dask scheduler with two worker processes, on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import time

import psutil

import beam_shards as bs

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.fuse, self.processes = folder, folder / "fuse", []

    def start(self, *args):
        with open(self.folder / "log", "a") as log:
            command = [sys.executable, "-m", "dask", *args, *LOOPBACK, "--scheduler-file", "scheduler.json"]
            environment = {**os.environ, "FUSE": str(self.fuse), "PYTHONPATH": ""}
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log))

    def start_worker(self):
        self.start("worker", "--no-nanny", "--nthreads", "2", "--local-directory", str(self.folder))

    def wait_for_workers(self):
        from distributed import Client

        deadline, file = time.monotonic() + 120, self.folder / "scheduler.json"
        while not (file.exists() and file.read_text().endswith("}")):
            assert time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        self.args = ["--runner=DaskRunner", f"--dask_client_address={address}"]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)

    def build(self, builder, out):
        return bs.build(builder, out, workers=2, beam_args=self.args)


@contextlib.contextmanager
def dask_cluster(folder):
    cluster = Cluster(folder)
    try:
        cluster.start("scheduler", "--port", "0")
        cluster.start_worker()
        cluster.start_worker()
        cluster.wait_for_workers()
        sockets = [each for process in cluster.processes for each in psutil.Process(process.pid).net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
