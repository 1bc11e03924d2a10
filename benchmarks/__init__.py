"""Ratios measured side by side in one run. `python -m benchmarks [SECTION...]` writes them into the docs."""
