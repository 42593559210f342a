"""Files as bytes: paths, URLs, compression and text encodings."""
