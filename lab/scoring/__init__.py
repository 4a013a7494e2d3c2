"""Scorers: one concept for automatic rater, reward and judge."""
