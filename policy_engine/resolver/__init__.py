"""The steps from a request to a session: context, lookup, tuning, selection and opening."""
