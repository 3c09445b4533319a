"""Decode, resize and encode with OpenCV in a process pool."""

from functools import partial

import cv2
import numpy as np

from benchmarks.peers import resizing


def resize(source: str, out: str, interpolation: str, mode: str = "IMREAD_COLOR") -> None:
    cv2.setNumThreads(1)
    resizing.run(partial(_resize, getattr(cv2, mode), getattr(cv2, interpolation)), source, out)


def _resize(mode: int, interpolation: int, data: bytes) -> bytes:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), mode)
    size = resizing.target_size(image.shape[1], image.shape[0])
    small = cv2.resize(image, size, interpolation=interpolation)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, resizing.QUALITY])[1].tobytes()
