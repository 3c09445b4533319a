"""Reading datasets: by position, by key, in order, and in batches for training.

The reader has four parts, which know little of each other:

    records/    the stored values at some positions
    plan.py     the sequence of an epoch's batches over all ranks, computed without any I/O
    cursor.py   how far a run has come in that sequence; it is the saved state
    decode.py   stored values to examples, with collate.py to make batches of them

`epoch.py` joins them for one epoch, `passes.py` goes from one epoch to the next, and `adapters/` hands the
batches to each framework.
"""
