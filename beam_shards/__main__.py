from beam_shards.cli.main import run

run()
