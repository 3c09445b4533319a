"""The `beam-shards` command. A command imports what it needs when it runs, so `--help` is instant."""
