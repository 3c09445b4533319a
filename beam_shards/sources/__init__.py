"""Where examples come from. A source lists its inputs, cuts them into pieces and reads pieces."""
