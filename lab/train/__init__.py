"""One file per training stage, and what the stages share."""
