"""The nodes that plans are made of."""
