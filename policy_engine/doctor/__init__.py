"""Finds out which providers a device can use, and what is wrong with its set-up."""
