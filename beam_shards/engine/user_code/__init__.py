"""How the user's code gets into a worker process, so that every worker begins from the same state."""
