"""Decisions, compiled models and cache entries on disk."""
