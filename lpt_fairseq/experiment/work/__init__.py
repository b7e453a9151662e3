"""What each kind of job does. A job runs in the run's folder, and returns what its marker will hold."""
