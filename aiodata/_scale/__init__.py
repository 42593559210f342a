"""Running a plan on workers: local processes, or any `Workers`."""
