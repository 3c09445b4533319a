"""What happens to examples between a source and the features, in a build or in `ds.map`."""
