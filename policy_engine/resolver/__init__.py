"""The steps from a request to a session: problem, lookup, tuning, choosing and opening."""
