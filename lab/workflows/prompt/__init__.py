"""Finding a prompt with examples, which may do the job with no training."""
