"""From an experiment file to a run folder full of results.

    document, settings    read and check the file; `methods` is the table of methods
    planner, plan         turn it into a graph of keyed jobs; `stages` plans one method's training
    local, slurm          hand the jobs to submitit; `children` runs each in a process of its own
    work/                 what each kind of job does; only this imports torch
    status, results       read the job folders back
    forget                delete a step's text from them

`run.run_experiment` goes through these in order.
"""
