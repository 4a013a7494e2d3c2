"""Validated settings. The CLI, YAML files, forms and docs all derive from these."""
