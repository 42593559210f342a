"""Users' functions: calling them, retrying them, and what their exceptions mean."""
