"""The one place that builds SessionOptions and sessions."""
