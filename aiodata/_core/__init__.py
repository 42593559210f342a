"""The engine: plans, runs, states, users' functions, and the threads and processes under them."""
