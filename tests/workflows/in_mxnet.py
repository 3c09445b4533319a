"""What real mxnet makes of files. It runs in its own environment, and answers the `mxnet` fixture's calls."""

import os
import pickle
import subprocess
import sys
import traceback

import mxnet as mx


def iterate(rec, side, options):
    """Return the label and the pixels of each image that `ImageRecordIter` gives."""
    batches = mx.io.ImageRecordIter(
        path_imgrec=rec, data_shape=(3, side, side), batch_size=1, preprocess_threads=1, verbose=False, **options
    )
    return [
        (batch.label[0].asnumpy().ravel().tolist(), batch.data[0].asnumpy()[0].transpose(1, 2, 0).tolist())
        for batch in batches
    ]


def unpack(rec):
    """Return the id, the labels and the image of each record, found through the index."""
    reader = mx.recordio.MXIndexedRecordIO(rec[:-3] + "idx", rec, "r")
    records = [mx.recordio.unpack(reader.read_idx(key)) for key in reader.keys]
    return [(head.id, head.label.tolist() if head.flag else head.label, image) for head, image in records]


def read(rec):
    return list(iter(mx.recordio.MXRecordIO(rec, "r").read, None))


def write(rec, payloads):
    writer = mx.recordio.MXRecordIO(rec, "w")
    for payload in payloads:
        writer.write(payload)
    writer.close()


def im2rec(*args):
    subprocess.run([sys.executable, os.path.join(mx.__path__[0], "tools", "im2rec.py"), *args], check=True)


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What mxnet prints must not get among the answers.
    while sys.stdin.buffer.peek():
        name, args = pickle.load(sys.stdin.buffer)
        try:
            answer = globals()[name](*args), None
        except Exception:
            answer = None, traceback.format_exc()
        pickle.dump(answer, answers)
        answers.flush()
