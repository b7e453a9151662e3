"""The run folder: its plan, the state of its jobs, its results, and deleting text from it. No torch."""
