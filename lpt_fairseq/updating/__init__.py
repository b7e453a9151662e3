"""`lpt update`: one more step for a run that has no experiment file."""
