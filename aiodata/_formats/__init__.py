"""Sync codecs of file formats. Their public names are exported by `aiodata` itself."""
