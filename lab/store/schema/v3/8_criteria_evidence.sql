-- JSON: the criteria that the helper last proposed, and a hash of what it was asked.
ALTER TABLE datasets ADD COLUMN suggested TEXT NOT NULL DEFAULT '{}';

-- A criterion's question about a train answer, as the helper and as people answered it.
CREATE TABLE helper_opinions (
    response_id INTEGER NOT NULL REFERENCES responses ON DELETE CASCADE,
    ask         TEXT NOT NULL,
    helper      TEXT NOT NULL,  -- a hash of its identity
    passes      INTEGER,        -- NULL: no opinion
    UNIQUE (response_id, ask, helper)
);
CREATE TABLE labels (
    response_id INTEGER NOT NULL REFERENCES responses ON DELETE CASCADE,
    ask         TEXT NOT NULL,
    rater       TEXT NOT NULL,
    passes      INTEGER NOT NULL,
    UNIQUE (response_id, ask, rater)
);

-- JSON: the dataset's criteria when the comparison was made, both those that counted and those that did not.
ALTER TABLE comparisons ADD COLUMN criteria TEXT NOT NULL DEFAULT '{}';
CREATE TABLE criterion_passes (
    prompt_id     INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    comparison_id INTEGER NOT NULL REFERENCES comparisons ON DELETE CASCADE,
    passes        TEXT NOT NULL,  -- JSON: for each entrant, 1, 0 or null for each criterion that counted
    PRIMARY KEY (comparison_id, prompt_id)
) WITHOUT ROWID;
CREATE INDEX criterion_passes_by_prompt ON criterion_passes (prompt_id);
