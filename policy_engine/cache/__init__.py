"""Decisions, compiled models and memos on disk."""
