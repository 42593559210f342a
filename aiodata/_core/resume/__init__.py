"""States: building them, storing them, and committing sources from them."""
