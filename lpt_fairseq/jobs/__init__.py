"""One class for each kind of job: its settings, inputs, checks, estimate and work.

`base` says what a job is and how its key is made, and `folder` what it leaves on disk. Importing any of these
imports no torch: a job imports what its work needs when it works.
"""
