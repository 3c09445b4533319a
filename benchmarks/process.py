"""Time a command and find the peak memory of its largest process."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.job import MARK

ROOT = Path(__file__).resolve().parent.parent
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_SETTINGS = {
    # No peer may call out, and the loopback server is never reached through a proxy.
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_GCE_CHECK": "true",
    "no_proxy": "127.0.0.1",
    "PYTHONPATH": str(ROOT),
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # Without .pyc files imports take several times as long.
    "PYTHONDONTWRITEBYTECODE": "",
}


class FailedError(Exception):
    """A job did not do its work."""


class TimeLimitError(FailedError):
    """A job was ended for taking too long."""


def run(
    command: Sequence[str], log: Path, patience: float, kill_after: float | None = None, cache: Path | None = None
) -> dict[str, Any]:
    """Return `seconds` and `peak_mb`, and whatever figures the job reports itself, which take precedence.

    With `kill_after`, the command and its workers get SIGKILL after that many seconds. One that takes
    longer than `patience` seconds has failed. `cache` takes the place of the user's own beam_shards cache.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    # A new file, read back through its own handle: another run may use the same name meanwhile.
    log.unlink(missing_ok=True)
    with log.open("w") as output:
        written = log.open(errors="replace")
        print(shlex.join(command), file=output, flush=True)
        start = time.perf_counter()
        child = subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | _SETTINGS | ({"BEAM_SHARDS_CACHE": str(cache)} if cache else {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    watcher = _Watcher(child.pid, kill_after or patience)
    watcher.start()
    try:
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
    finally:
        watcher.done.set()
        _kill_group(child.pid)
    watcher.join()
    child.returncode = os.waitstatus_to_exitcode(status)
    with written:
        lines = written.read().strip().splitlines()
    if seconds >= patience:
        raise TimeLimitError(f"stopped after {patience:g} s (logs/{log.name})")
    if kill_after is not None and child.returncode == 0:
        raise FailedError("it finished before it could be killed")
    if child.returncode != (0 if kill_after is None else -signal.SIGKILL):
        raise FailedError(f"exit status {child.returncode}: {lines[-1][:160]} (logs/{log.name})")
    figures = {"seconds": seconds, "peak_mb": max(watcher.peak, usage.ru_maxrss * _MAXRSS_BYTES) / 1e6}
    for line in lines:
        if line.startswith(MARK):
            figures |= json.loads(line.removeprefix(MARK))
    return figures


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class _Watcher(threading.Thread):
    """Samples memory, because the system's own peak leaves out workers that nobody waited for."""

    def __init__(self, pid: int, kill_after: float) -> None:
        super().__init__(daemon=True)
        self.pid, self.deadline = pid, time.monotonic() + kill_after
        self.peak = 0
        self.done = threading.Event()

    def run(self) -> None:
        while not self.done.wait(min(0.25, self.deadline - time.monotonic())):
            if time.monotonic() >= self.deadline:
                _kill_group(self.pid)
                return
            with suppress(psutil.Error):
                for worker in psutil.Process(self.pid).children(recursive=True):
                    self.peak = max(self.peak, worker.memory_info().rss)
