"""What a team wants of an answer, learned from its criteria, guidelines, edits and votes."""
