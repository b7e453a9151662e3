"""Running a graph of jobs.

launch                what `lpt run` does, in order
local, slurm          hand the jobs to submitit
children              runs each job in processes of its own
overview, progress    what the user sees before and meanwhile
"""
