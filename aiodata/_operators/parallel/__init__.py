"""The parts of a parallel map."""
