"""The command-line options that the benchmark and the sweep share."""

import argparse
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path


def parser(program: str, description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=program, description=description)
    add = made.add_argument
    add("--only", type=names, metavar="NAME,...", help="rows by name, by leading words or by glob")
    add("--photos", type=_folder, metavar="DIR", help="photos to crop inputs from; remembered for later runs")
    add("--scale", type=positive(float), metavar="F", help="multiply the size of every input (default: 1)")
    add("--json", type=Path, metavar="FILE", help="merge the results into this file, and print all of it")
    add("--show", type=_file, metavar="FILE", help="print the results in this file, and run nothing")
    add("--work", type=Path, metavar="DIR", default=Path(__file__).with_name(".work"), help="work folder")
    add("--list", action="store_true", help="name the rows")
    add("--prepare", action="store_true", help="make the inputs and environments, and time nothing")
    add("--keep", action="store_true", help="keep our datasets, to repeat a command from the logs")
    return made


def names(text: str) -> list[str]:
    return text.split(",")


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"{text} is not positive")
        return kind(text)

    return number


def photos(given: argparse.Namespace) -> str | None:
    """Return the folder that `--photos` names, or named last time."""
    note = given.work / "photos.txt"
    if given.photos:
        given.work.mkdir(parents=True, exist_ok=True)
        note.write_text(str(given.photos.resolve()))
    return note.read_text() if note.exists() else None


def choose(parser: argparse.ArgumentParser, known: Sequence[str], only: Sequence[str] | None) -> set[str]:
    """Return the names that `--only` asks for."""
    chosen = set()
    for wanted in only or ["*"]:
        matches = {name for name in known if fnmatch(name, wanted) or name.startswith(f"{wanted}-")}
        if not matches:
            parser.error(f"no row is called {wanted!r}; see --list")
        chosen |= matches
    return chosen


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)
