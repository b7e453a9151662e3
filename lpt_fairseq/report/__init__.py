"""A run's scores, as forgetting and transfer, tables, plots and a page."""
