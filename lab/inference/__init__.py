"""What answers prompts: the two engine protocols, and the OpenAI-compatible client. No torch."""
