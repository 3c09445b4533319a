"""Run the graph on this machine."""

import contextlib
import gc
import logging
from collections.abc import Iterator, Sequence

from beam_shards.engine.job import Job
from beam_shards.engine.progress import Bar
from beam_shards.engine.workers import LocalWorkers
from beam_shards.errors import UsageError


@contextlib.contextmanager
def _importing_quietly() -> Iterator[None]:
    """Beam's import logs about extras that it lacks, and spends a fifth of its time collecting no garbage."""
    disabled, collecting, handlers = logging.root.manager.disable, gc.isenabled(), logging.root.handlers[:]
    logging.disable(logging.WARNING)
    gc.disable()
    try:
        yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers
        if collecting:
            gc.enable()


@contextlib.contextmanager
def _beam_logs_off() -> Iterator[None]:
    """Beam would log each of our errors with its own traceback, and set up the caller's root logger."""
    logger, placeholder = logging.getLogger("apache_beam"), logging.NullHandler()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        logger.setLevel(level)


def run_local(job: Job, worker_count: int, beam_args: Sequence[str], show_progress: bool) -> None:
    with Bar(show_progress) as bar, (workers := LocalWorkers(job, worker_count, bar)).running():
        with _importing_quietly():
            import apache_beam as beam
            from apache_beam.options.pipeline_options import PipelineOptions
            from apache_beam.runners.portability.fn_api_runner import FnApiRunner

            from beam_shards.engine.graph import attach

        with _beam_logs_off():
            # Beam's other modes listen on ports; the pool is what runs in parallel.
            options = PipelineOptions([*beam_args, "--direct_running_mode=in_memory", "--direct_num_workers=1"])
            if beam_args and (unknown := unknown_options(options, beam_args)):
                raise UsageError(f"neither beam-shards nor Beam has the option {unknown[0]}; see --help")
            # "DirectRunner" would try to download Prism, and pick its engine by what the machine has.
            pipeline = beam.Pipeline(FnApiRunner(), options)
            attach(pipeline, job, workers)
            try:
                pipeline.run().wait_until_finish()
            except BaseException as error:
                raise (workers.error or error) from None


def unknown_options(options: object, beam_args: Sequence[str]) -> list[str]:
    """Return the flags that Beam would pass over in silence."""
    known = options.get_all_options()  # type: ignore[attr-defined]
    flags = [arg.partition("=")[0] for arg in beam_args if arg.startswith("--")]
    return [flag for flag in flags if not {flag[2:], f"{flag[2:]}s", flag[2:].removeprefix("no_")} & known.keys()]
