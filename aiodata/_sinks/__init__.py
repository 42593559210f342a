"""Writing the elements of a run to files."""
