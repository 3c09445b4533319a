"""Building again: after a crash, after a small change, and after none."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.model import Input, Job, Row, Under, Versus
from benchmarks.rows.common import Inputs, build, built, count_of


def rows(inputs: Inputs) -> Iterator[Row]:
    photos = inputs.photos(30_000)
    count = count_of(photos)
    edit = Job("edit", "ours.prepare:edit_after_build", {"source": photos, "share": 0.01})
    edited = Input("edited", edit, kept=False)
    resize = build("Resized", source=edited / "photos")
    full = replace(resize, label="our full build", slow=True)

    ours = replace(resize, killed_at=(0.8, full), slow=True)
    title = "resizing {count} photos, again after SIGKILL at 80% of the time"
    yield Row("rerun-killed", title, count, ours, [Versus(full, at_most=0.35)], "photos")

    ours = replace(
        resize,
        args={**resize.args, "--base": "1.0.0", "--version": "1.1.0"},
        starts_from=edited / "built",
        reads="bench/1.1.0",
    )
    title = "resizing {count} photos with `--base`, 1% changed"
    yield Row("rerun-base", title, count, ours, [Versus(full, 5)], "photos")

    icons = inputs.icons(100_000)
    ours = replace(build("Photos", source=icons), starts_from=built("Photos", source=icons))
    yield Row("rerun-unchanged", '"up to date" on {count} files', count_of(icons), ours, [Under("seconds", 2)])
