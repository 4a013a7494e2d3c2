"""A run's metrics: their labels, curves, figures and diagnoses."""
