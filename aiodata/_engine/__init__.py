"""What every operator stands on: nodes, chunks, positions, and the run that drives them."""
