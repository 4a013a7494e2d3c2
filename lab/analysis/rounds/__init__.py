"""What the rounds so far have gained, and what their votes show."""
