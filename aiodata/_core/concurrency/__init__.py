"""Threads, loops and signals. Nothing here knows of datasets."""
