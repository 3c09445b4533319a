"""What a version is built from: the declared values, what the user's code is seen to read, and the input files."""
