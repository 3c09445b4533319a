"""Where stored values come from. `base.RecordSet` is what the rest of the reader sees."""
