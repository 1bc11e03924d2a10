"""Trials: child processes, the accuracy check, the race and the search."""
