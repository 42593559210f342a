"""Nodes that transform their inputs, one family of operators a file."""
