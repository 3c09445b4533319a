"""Encoded pictures and sounds: what they are, whether they are whole, and their samples."""
