"""Trials in child processes, the race between them, and the choice."""
