"""The built-in probes, providers and exporters. They load through entry points, as anyone's do."""
