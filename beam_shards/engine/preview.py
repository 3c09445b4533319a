"""A look at a builder's first examples."""

import tempfile

from beam_shards.batch import KEY, Example, to_examples
from beam_shards.builder import Builder
from beam_shards.engine.check import checked, counted, rejects_error, transformed
from beam_shards.engine.job import Job
from beam_shards.engine.sample import listed_labels, sample
from beam_shards.errors import NotFoundError, UsageError, choices
from beam_shards.features.schema import Schema
from beam_shards.formats.records import Records
from beam_shards.sources.from_beam import FromBeam
from beam_shards.tally import Tally


class Preview(list[Example]):
    """Examples as a reader would give them, and their schema."""

    schema: Schema


def preview(builder: Builder | type[Builder], n: int = 5, split: str | None = None, decode: bool = True) -> Preview:
    """Return the first examples of a split, by default the first, without Beam and without writing.

    Where a label's names are neither declared nor listed, the ids count only the names seen so far.
    """
    job = Job.of(builder, tempfile.gettempdir())
    name = split or next(iter(job.spec.splits))
    if name not in job.spec.splits:
        raise NotFoundError(f"there is no split {name!r}; {choices(name, job.spec.splits)}")
    if isinstance(job.spec.splits[name].source, FromBeam):
        raise UsageError("a FromBeam source runs only in a Beam graph, and so has no preview; build it instead")
    catalogs = {name: each.source.open(job.context(name)) for name, each in job.spec.splits.items()}
    with tempfile.TemporaryDirectory() as scratch:
        schema, samples = sample(job, catalogs, scratch)
        tally, parts = Tally(), []
        batches = counted(samples[name].read(mixed=False), tally)
        for batch in transformed(job.spec, name, job.spec.features or {}, batches, tally):
            parts.append(checked(job.spec, schema, batch, tally))
            if sum(map(len, parts)) >= n:
                break
    if len(tally.rejects) > job.spec.rejects_allowed(10**6):
        raise rejects_error(job.spec, "the preview met bad examples", [(name, reject) for reject in tally.rejects])
    records, listed = Records.concat(parts)[:n], listed_labels(samples.values())
    closed = schema.replace(
        {
            field: label.close({*listed.get(field, ()), *label.found_in(records.columns[field])} or {"?"})
            for field, label in schema.open_labels.items()
        }
    )
    columns = records.with_labels_of(closed).columns
    values = {field: closed[field].decode(column, decode) for field, column in columns.items()}
    result = Preview(to_examples({**values, KEY: records.keys.to_texts()}))
    result.schema = closed
    return result
