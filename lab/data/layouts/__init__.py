"""From numbered rows to prompts, responses and votes. Nothing here knows about files."""
