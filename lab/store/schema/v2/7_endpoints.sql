-- What endpoints have answered, so that a job resumes and no call is paid for twice.
CREATE TABLE replies (
    endpoint  TEXT NOT NULL,  -- a hash of its address and model
    key       TEXT NOT NULL,  -- a hash of the request
    prompt_id INTEGER REFERENCES prompts ON DELETE CASCADE,  -- NULL: not a stored prompt
    reply     TEXT NOT NULL,  -- JSON
    ignored   TEXT NOT NULL,  -- JSON: the sampling settings that the server would not take
    PRIMARY KEY (endpoint, key)
);
CREATE INDEX replies_by_prompt ON replies (prompt_id);

-- The test prompts that an entrant would not answer, which its comparisons leave out.
CREATE TABLE test_refusals (
    prompt_id INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    entrant   TEXT NOT NULL,
    reason    TEXT NOT NULL,
    PRIMARY KEY (prompt_id, entrant)
) WITHOUT ROWID;

ALTER TABLE scorer_outcomes ADD COLUMN reason TEXT NOT NULL DEFAULT '';
ALTER TABLE comparisons ADD COLUMN sliced_by TEXT;  -- one of its prompts' columns
