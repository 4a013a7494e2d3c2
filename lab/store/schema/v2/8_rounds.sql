CREATE TABLE rounds (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset_id INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    state      TEXT NOT NULL CHECK (state IN ('generating', 'rating', 'training', 'finished')),
    settings   TEXT NOT NULL,     -- JSON
    generator  TEXT NOT NULL,     -- the model that writes its candidates
    validation TEXT NOT NULL,     -- JSON: ids of the train prompts that it reports on
    after_vote INTEGER NOT NULL,  -- the highest vote id when it began
    run        TEXT,
    report     TEXT,              -- JSON
    seconds    TEXT NOT NULL,     -- JSON: the time spent, by state
    created    REAL NOT NULL,
    UNIQUE (dataset_id, number)
);

-- Answers wait here until the pairs are selected. Only those in a pair become responses.
CREATE TABLE candidates (
    round_id  INTEGER NOT NULL REFERENCES rounds ON DELETE CASCADE,
    prompt_id INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    source    TEXT NOT NULL,
    position  INTEGER NOT NULL,
    text      TEXT NOT NULL,
    ended     INTEGER NOT NULL,
    PRIMARY KEY (prompt_id, round_id, source, position)
);

-- The pairs that a round has selected for votes.
CREATE TABLE round_pairs (
    round_id  INTEGER NOT NULL REFERENCES rounds ON DELETE CASCADE,
    prompt_id INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    first     INTEGER NOT NULL,  -- response ids, the lower first
    second    INTEGER NOT NULL,
    priority  INTEGER NOT NULL,  -- the lowest is offered first
    at_random INTEGER NOT NULL,  -- only these estimate agreement and bias fairly
    PRIMARY KEY (prompt_id, first, second)
) WITHOUT ROWID;
CREATE INDEX round_pairs_by_round ON round_pairs (round_id);

-- Fresh samples that a rater's edit is taken to beat, for as long as it is a demonstration.
CREATE TABLE edit_rivals (
    edit_id  INTEGER NOT NULL REFERENCES responses ON DELETE CASCADE,
    round_id INTEGER NOT NULL REFERENCES rounds ON DELETE CASCADE,
    position INTEGER NOT NULL,
    text     TEXT NOT NULL,
    ended    INTEGER NOT NULL,
    PRIMARY KEY (edit_id, position)
);

-- While a round is being rated, its pairs are the whole queue.
CREATE TRIGGER a_round_changes_the_queue AFTER UPDATE OF state ON rounds
WHEN (old.state = 'rating') != (new.state = 'rating')
BEGIN
    INSERT INTO stale_prompts SELECT q.id, p.id FROM queues q JOIN prompts p USING (dataset_id)
    WHERE (dataset_id, split) = (new.dataset_id, 'train') AND comparison_id IS NULL
        AND EXISTS (SELECT 1 FROM responses WHERE prompt_id = p.id)
    ON CONFLICT DO NOTHING;
END;
