"""Getting data in and out, and freezing it for a run."""
