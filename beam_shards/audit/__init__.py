"""Checks of published versions: `verify`, `diff`, and the search for examples that are in two splits."""
