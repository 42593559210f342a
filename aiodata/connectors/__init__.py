"""Bridges to other systems. Each module imports its third-party package."""
