"""Keeping the bytes of remote files on a local disk."""
