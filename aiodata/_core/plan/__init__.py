"""Plans as data: nodes and their traits, and the chunks that they exchange."""
