"""Each framework's way of taking batches. A module here is imported only when it is asked for."""
