"""Real jobs, each with one known cause of slowness, to see whether the report names it."""
