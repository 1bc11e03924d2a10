"""Reading policies and facts files from YAML."""
