"""Why a model is slow, and what would help."""
