"""Reading datasets: by position, by key, in order, and in batches for training."""
