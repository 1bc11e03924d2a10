"""The ort-policy command: one file a command, and no logic of its own."""
