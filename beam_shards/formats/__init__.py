"""The shard formats. Each has one encoder and one decoder, and both work on batches."""
