"""Run the code in the manual, a page at a time, as a reader would.

A Python block that begins with `# name.py` is saved under that name. The page's other Python blocks run in one
process, in order with its shell blocks. What needs the network or a cloud, or installs something, is passed over.
"""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import picture, write_files

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("builders", "reading", "versions", "format", "architecture"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PASSED_OVER = re.compile(r"^(pip|git|make|cd|gcloud) |gs://|s3://|-m benchmarks")


def script_of(page):
    steps = ["import subprocess, sys; sys.path.insert(0, '.')"]
    for language, code in BLOCK.findall(page):
        if language == "sh":
            lines = [line for line in code.replace("\\\n", "").splitlines() if not PASSED_OVER.search(line)]
            steps += [f"subprocess.run({line!r}, shell=True, check=True)" for line in lines]
        elif saved := re.match(r"# (\w+\.py)\n", code):
            steps.append(f"with open({saved[1]!r}, 'w') as file: file.write({code!r})")
        else:
            steps.append(f"exec({code!r})")
    return "\n".join(steps)


@pytest.mark.parametrize("page", PAGES)
def test_the_code_in_a_page_runs(tmp_path, page):
    counts = {"roses": 13, "tulips": 12}
    photos = {
        f"{kind}/{n}.jpg": picture([n, count], (90 + n, 70)) for kind, count in counts.items() for n in range(count)
    }
    write_files(tmp_path / "photos", photos)
    write_files(tmp_path, {"captions.csv": "file,caption\n" + "".join(f"{name},A flower\n" for name in photos)})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PET_MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    script = script_of((ROOT / page).read_text())
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
