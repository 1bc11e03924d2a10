"""The one place that builds SessionOptions and sessions, and the context that they come from."""
