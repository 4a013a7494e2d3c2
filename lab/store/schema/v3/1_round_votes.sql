-- The votes that a round's run was given. A row outlives its vote, so that an erased vote is still missed.
CREATE TABLE round_votes (
    round_id INTEGER NOT NULL REFERENCES rounds ON DELETE CASCADE,
    vote_id  INTEGER NOT NULL,
    PRIMARY KEY (round_id, vote_id)
) WITHOUT ROWID;
