"""Where a model came from, and its model card."""
