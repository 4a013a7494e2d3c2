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

-- What was paid for is erased only with the last prompt, in any dataset, that asks the same.
CREATE TRIGGER a_prompt_hands_on_its_replies BEFORE DELETE ON prompts
BEGIN
    UPDATE replies SET prompt_id = coalesce((SELECT min(id) FROM prompts WHERE id != old.id
        AND dataset_id IN (SELECT id FROM datasets) AND question = old.question), old.id) WHERE prompt_id = old.id;
    UPDATE judgements SET prompt_id = coalesce((SELECT min(id) FROM prompts WHERE id != old.id
        AND dataset_id IN (SELECT id FROM datasets) AND question = old.question), old.id) WHERE prompt_id = old.id;
END;

-- The test prompts that an entrant would not answer, which its comparisons leave out.
CREATE TABLE test_refusals (
    prompt_id INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    entrant   TEXT NOT NULL,
    reason    TEXT NOT NULL,
    PRIMARY KEY (prompt_id, entrant)
) WITHOUT ROWID;

ALTER TABLE scorer_outcomes ADD COLUMN reason TEXT NOT NULL DEFAULT '';
ALTER TABLE comparisons ADD COLUMN sliced_by TEXT;  -- one of its prompts' columns
