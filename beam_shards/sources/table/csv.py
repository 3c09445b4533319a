"""CSV and TSV files."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from beam_shards.errors import InputError
from beam_shards.features.base import Feature
from beam_shards.features.tensor import Scalar
from beam_shards.features.text import Text
from beam_shards.ragged import Flags, Ragged
from beam_shards.sources.arrow import arrow_texts
from beam_shards.sources.lines import Block, Extent, cut_extent, read_batches, read_blocks
from beam_shards.sources.pieces import Cut
from beam_shards.sources.rows import Rows
from beam_shards.sources.table.base import Format, Part
from beam_shards.sources.table.csv_kernels import BROKEN, COMMA, EMPTY, FILLED, POINT, REACH, UNGROUPED, WIDTH, WORD
from beam_shards.sources.table.csv_layout import STRAY_QUOTE, Cells, Dialect, Layout, find_layout
from beam_shards.sources.table.csv_values import TEXT, Spelling, convert, needs_survey, spell, surveyed_dtype
from beam_shards.storage.listing import File


class Csv(Format):
    """A part's layout holds its file's dialect and header, and the dtypes found for the whole table."""

    @cached_property
    def _layouts(self) -> dict[File, Layout]:
        return self.for_each_file(lambda file: find_layout(self.whole(file), self.settings))

    @cached_property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for layout in self._layouts.values() for name in layout.names))

    @cached_property
    def _spellings(self) -> dict[str, Spelling]:
        """Look at every cell of the columns whose type is open, until each has shown itself to be text."""
        settings = self.settings
        spellings = {
            name: Spelling()
            for name in self._names
            if settings.keeps(name) and name not in (settings.files or ()) and needs_survey(self.features.get(name))
        }
        for layout in self._layouts.values():
            blocks = read_blocks(layout.extent, layout.dialect.split)
            # A word that means no value can turn up in a column of text too.
            while (
                undecided := {
                    place: spellings[name]
                    for place, name in enumerate(layout.names)
                    if name in spellings and (settings.missing or not spellings[name].notes & WORD)
                }
            ) and (block := next(blocks, None)) is not None:
                self._survey(block, layout, undecided)
        for name, spelling in spellings.items():
            self._settle_commas(name, spelling)
        return spellings

    def _survey(self, block: Block, layout: Layout, spellings: dict[int, Spelling]) -> None:
        good = np.delete(np.arange(len(block)), list(_faults(block, layout.names, layout.widths)))
        cells = self._without_missing(block.split.detail[good].columns(list(spellings)))
        notes, decimals = spell(cells)
        for number, spelling in enumerate(spellings.values()):
            own = slice(number * len(good), (number + 1) * len(good))
            spelling.add(cells[own], notes[own], decimals[own])
            spelling.has_missing |= not cells.present[own].all()
            if spelling.notes & COMMA and not spelling.notes & WORD:
                spelling.outside_semicolons |= layout.dialect.delimiter != ";" and bool((notes[own] & COMMA).any())
                if not spelling.comma:
                    row = int(np.argmax(notes[own] & COMMA))
                    spelling.comma = block.place(int(good[row])), cells[own][row : row + 1].to_texts()[0]

    def _settle_commas(self, name: str, spelling: Spelling) -> None:
        """1,5 between semicolons is a fraction. Elsewhere it may be a list, and 1,234 may be whole."""
        decimal = self.settings.decimal
        if decimal or name in self.features:
            spelling.notes |= WORD if spelling.notes & (POINT if decimal == "," else COMMA) else 0
        elif spelling.comma and spelling.dtype != TEXT:
            place, text = spelling.comma
            if spelling.outside_semicolons or not spelling.notes & UNGROUPED:
                raise InputError(
                    f"{place}: {name!r} holds {text!r}, whose comma may or may not be a decimal one; "
                    "pass decimal=',' if it is, or decimal='.' to keep the column as text"
                )

    def _without_missing(self, cells: Ragged) -> Ragged:
        words = self.settings.missing
        return cells.where(~_are_among(cells, words)) if words else cells

    def columns(self) -> list[str]:
        unnamed = {name for layout in self._layouts.values() for name in layout.unnamed}
        blank = {name for name in unnamed & self._spellings.keys() if not self._spellings[name].notes & FILLED}
        return [name for name in self._names if name not in blank]

    def hints(self) -> dict[str, Feature]:
        headers = [set(layout.names) for layout in self._layouts.values() if layout.names]
        hints: dict[str, Feature] = {}
        for name, spelling in self._spellings.items():
            optional = spelling.has_missing or not all(name in header for header in headers)
            if spelling.dtype == TEXT:
                hints[name] = Text(optional=optional)
            else:
                hints[name] = Scalar(spelling.dtype, optional=optional or bool(spelling.notes & EMPTY))
        return {name: feature for name, feature in hints.items() if name not in self.features}

    @cached_property
    def _dtypes(self) -> dict[str, str]:
        found = {name: surveyed_dtype(self.features.get(name), s) for name, s in self._spellings.items()}
        return {name: dtype for name, dtype in found.items() if dtype != TEXT}

    def cut(self, file: File, cut: Cut) -> Iterator[Part]:
        whole, dialect, names, widths, _ = self._layouts[file]
        for extent, size in cut_extent(file, whole, dialect.split, cut):
            yield Part(extent, size, [list(dialect), names, widths, self._dtypes])

    def read(self, extent: Extent, layout: Any) -> Iterator[Rows]:
        settings = self.settings
        dialect, (names, widths, dtypes) = Dialect(*layout[0]), layout[1:]
        wanted = {name: place for place, name in enumerate(names) if settings.reads(name)}
        declared = {name: f for name, f in self.features.items() if name not in (settings.files or ())}
        features = declared | {name: Scalar(dtype) for name, dtype in dtypes.items()}
        comma = settings.decimal == "," or (settings.decimal is None and dialect.delimiter == ";")
        for block in read_batches(extent, dialect.split, self.bookmark):
            faults = _faults(block, names, widths)
            good = np.ones(len(block), bool)
            good[list(faults)] = False
            columns, ids = {}, None
            for name, place in wanted.items():
                cells = self._without_missing(block.split.detail.columns([place]))
                cells = cells.where(cells.present & good) if faults else cells
                columns[name] = convert(cells, features.get(name), comma, faults, name)
                if name == settings.key:
                    ids = arrow_texts(cells)
            yield Rows.of_block(block, columns, faults, ids)


def _are_among(cells: Ragged, words: Sequence[str]) -> Flags:
    found = np.zeros(len(cells), bool)
    for word in map(str.encode, words):
        rows = np.flatnonzero(cells.lengths == len(word))
        for place, byte in enumerate(word):
            rows = rows[cells.values[cells.starts[rows] + place] == byte]
        found[rows] = True
    return found


def _faults(block: Block, names: list[str], widths: list[int]) -> dict[int, str]:
    """Return what is wrong with each row that is not a row of this table."""
    cells: Cells = block.split.detail
    faults = {}
    if len(names) > 1 and not names[0].isdecimal():
        first = [names[0], f"\ufeff{names[0]}"]
        for row in np.flatnonzero(_are_among(cells.columns([0]), first)).tolist():
            if [cell.decode(errors="replace").strip() for cell in cells.row(row)[1:]] == names[1:]:
                faults[row] = "repeats the header; remove the line, or keep the joined files apart"
    width = cells.rows[:, WIDTH]
    uneven = ((width != widths[0]) & (width != widths[-1])) | (cells.rows[:, REACH] > len(names))
    for row in np.flatnonzero(uneven).tolist():
        if width[row] > len(names):
            advice = "put quotes around a cell that holds the delimiter"
        else:
            advice = f"it ends before {names[width[row]]!r}; add the missing cells"
        faults[row] = f"has {width[row]} cell(s) for {len(names)} columns; {advice}"
    faults |= dict.fromkeys(np.flatnonzero(cells.rows[:, BROKEN]).tolist(), STRAY_QUOTE)
    return faults | block.encoding_faults()
