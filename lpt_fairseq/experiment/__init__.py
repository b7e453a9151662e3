"""An experiment: its file as typed models, the one table of defaults, and planning its jobs."""
