"""JSON Schemas of the stored formats."""
