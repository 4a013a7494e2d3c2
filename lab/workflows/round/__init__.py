"""A round: candidates, pairs, votes, training and a report. `steps.advance` takes it as far as it can go."""
