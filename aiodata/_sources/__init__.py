"""Nodes with no input."""
