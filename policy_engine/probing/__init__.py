"""Gathers facts about a device and a model."""
