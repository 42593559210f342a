"""The logics of `scan`, `unique` and `reduce_by_window`. They use public names alone."""
