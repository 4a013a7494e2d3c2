"""Statistics, diagnoses and figures."""
