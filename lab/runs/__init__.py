"""Runs as folders and processes: queue, launch, stop, resume, liveness."""
