"""The protocols that `aiodata.abc` makes public."""
