from beam_shards.cli.main import main

main(prog_name="beam-shards")
