"""The shipped policies, known as builtin:<name>."""
