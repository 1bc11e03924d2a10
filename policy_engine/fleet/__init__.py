"""Signed releases in a store that operators already run, and canaries judged from reports."""
