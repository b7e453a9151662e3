"""From an experiment to a graph of jobs.

planner    goes through the sweep, and plans the scores
inputs     the jobs that bring in the user's model and data; `sources` digests their files
stages     one method's training and memories
graph      gives each job its name, and makes equal jobs one
checks     which jobs must run, and all that can be checked of them beforehand
"""
