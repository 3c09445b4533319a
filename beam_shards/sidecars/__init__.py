"""The files beside the shards: our manifest and index, and what other tools need to read them."""
