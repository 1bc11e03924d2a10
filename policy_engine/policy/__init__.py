"""The policy language: types, loading, matching and planning. No ORT and no probing."""
