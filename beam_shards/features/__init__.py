"""The types of field. Each checks, encodes, decodes and describes its own values, a column at a time."""
