"""Time every source, transform, sink, reader and command with no peers, to find our own worst gaps."""
