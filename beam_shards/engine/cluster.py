"""Run the graph on any runner but the local one."""

from collections.abc import Sequence

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from beam_shards.engine.graph import attach
from beam_shards.engine.job import Job, Parcel
from beam_shards.engine.result import BuildResult
from beam_shards.engine.workers import Workers


def run_on_cluster(job: Job, beam_args: Sequence[str], workers: int | None, wait: bool) -> BuildResult | None:
    """Submit the build. Return None once it has finished, or a result if it is left running."""
    pipeline = beam.Pipeline(options=PipelineOptions(list(beam_args)))
    attach(pipeline, job, Workers(Parcel.of(job)))
    result = pipeline.run()
    if not wait:
        return BuildResult(job.version_path, "submitted")
    result.wait_until_finish()
    return None
