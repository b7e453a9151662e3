"""`lpt demo`: a whole experiment in minutes, on prose that is already installed."""
