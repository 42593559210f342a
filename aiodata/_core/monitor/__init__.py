"""Counters, and the statistics that are made from them."""
