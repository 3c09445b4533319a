"""Do what Dataflow does with a staged job, in a process that is given nothing but the job's folder.

    python -S -P replay.py FOLDER LIBRARIES

Without `site`, a checkout that is installed in place cannot be found, so beam_shards has to come
from the staged wheel. The job's counters are printed.
"""

import json
import sys
from pathlib import Path

folder, libraries = Path(sys.argv[1]), sys.argv[2]
sys.path += [str(folder / "installed"), libraries]

from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402
from apache_beam.portability.api import beam_runner_api_pb2  # noqa: E402
from apache_beam.runners.portability.fn_api_runner import FnApiRunner  # noqa: E402
from apache_beam.runners.portability.fn_api_runner.worker_handlers import python_urns  # noqa: E402

pipeline = beam_runner_api_pb2.Pipeline.FromString((folder / "pipeline.pb").read_bytes())
for environment in pipeline.components.environments.values():
    environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
    del environment.dependencies[:]
result = FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))
assert sys.modules["beam_shards"].__file__.startswith(str(folder))
counters = {}
for counter in result.metrics().query()["counters"]:
    counters[counter.key.metric.name] = counters.get(counter.key.metric.name, 0) + counter.committed
print(json.dumps(counters))
