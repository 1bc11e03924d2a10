"""The plugin system: hooks, the registry, and what plugins declare."""
