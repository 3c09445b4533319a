"""TensorFlow Datasets. Its generator builder has no way to use a second core."""

import os
from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from benchmarks import parallel


class Photos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, source: str, **settings: Any) -> None:
        self.source = source
        super().__init__(**settings)

    def _info(self) -> tfds.core.DatasetInfo:
        label = tfds.features.ClassLabel(names=sorted(os.listdir(self.source)))
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for photo in parallel.photos(self.source):
            yield photo.key, photo.example()


def photos(source: str, out: str) -> None:
    # Otherwise TFDS looks for the dataset in its public bucket.
    gcs_utils._is_gcs_disabled = True
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    Photos(source, data_dir=out).download_and_prepare(download_config=config)
