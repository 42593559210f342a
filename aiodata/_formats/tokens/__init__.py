"""Files that hold one long run of tokens."""
