"""Win rates with their intervals, and all else that a comparison or a reward report shows."""
