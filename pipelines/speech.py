"""Labelled speech as tar shards, and as padded batches for PyTorch."""

from typing import Any

import beam_shards as bs


class Speech(bs.Builder):
    """Each `.wav` or `.flac` file has a `.json` file of the same stem, with the class under `label`."""

    path: str
    label: str = "label"

    name = "speech"
    features = {"audio": bs.Audio(), "label": bs.ClassLabel()}
    sinks = [bs.Tar()]

    @property
    def transforms(self) -> Any:
        return [bs.Map(self.labelled)]

    def labelled(self, files: dict[str, Any]) -> dict[str, Any]:
        sound = files.get("audio") or files.get("wav") or files.get("flac")  # A tar names a field by its extension.
        return {"audio": sound, "label": files["json"][self.label]}


class FromFolder(Speech):
    """Labelled speech from the files below a folder."""

    @property
    def sources(self) -> Any:
        return bs.FileGroups(self.path, audio="*.{wav,flac}", json="*.json")


class FromTars(Speech):
    """Labelled speech from tars, whose members may be in any order."""

    @property
    def sources(self) -> Any:
        return bs.Shards(self.path)


def loader(path: str, batch_size: int = 16, num_workers: int = 2) -> Any:
    """Give `(audio, label)` batches, the audio padded to batch x frames x channels.

    For the true lengths too, pass `x_keys=["audio", "audio_length"]`.
    """
    return bs.load(path).to_torch(batch_size, shuffle=True, num_workers=num_workers, x_keys="audio", y_keys="label")
