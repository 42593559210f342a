"""Running a plan: the run, each stage's context, and the buffers between stages."""
