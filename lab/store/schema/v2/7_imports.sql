-- AUTOINCREMENT, so that an id that a user has noted never comes to mean another import.
CREATE TABLE imports (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    dataset_id INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    source     TEXT NOT NULL,     -- the file's name
    added      INTEGER NOT NULL,  -- how many of its rows held something new
    created    REAL NOT NULL
);

-- The import that added the row, if one did.
ALTER TABLE prompts ADD COLUMN import_id INTEGER REFERENCES imports ON DELETE SET NULL;
ALTER TABLE responses ADD COLUMN import_id INTEGER REFERENCES imports ON DELETE SET NULL;
ALTER TABLE texts ADD COLUMN import_id INTEGER REFERENCES imports ON DELETE SET NULL;
ALTER TABLE votes ADD COLUMN import_id INTEGER REFERENCES imports;
CREATE INDEX prompts_by_import ON prompts (import_id) WHERE import_id IS NOT NULL;
CREATE INDEX responses_by_import ON responses (import_id) WHERE import_id IS NOT NULL;
CREATE INDEX texts_by_import ON texts (import_id) WHERE import_id IS NOT NULL;
CREATE INDEX votes_by_import ON votes (import_id) WHERE import_id IS NOT NULL;

-- Where an import left a rater with two votes on the same responses, the one that prevailed. If that is
-- undone, this one stands again. NULL: retracted for good.
ALTER TABLE retractions ADD COLUMN replaced_by INTEGER REFERENCES votes ON DELETE SET NULL;
CREATE INDEX retractions_by_replacement ON retractions (replaced_by) WHERE replaced_by IS NOT NULL;

-- Rows that an import held and found already there, with what it said of them. When the import that
-- added such a row is undone, the row passes to the first that repeated it.
CREATE TABLE repeated_prompts (
    row_id    INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    import_id INTEGER NOT NULL REFERENCES imports ON DELETE CASCADE,
    columns   TEXT NOT NULL,  -- JSON: those that it gave
    previous  TEXT NOT NULL,  -- JSON: all that the prompt had before
    PRIMARY KEY (row_id, import_id)
) WITHOUT ROWID;

CREATE TABLE repeated_responses (
    id            INTEGER PRIMARY KEY,
    row_id        INTEGER NOT NULL REFERENCES responses ON DELETE CASCADE,
    import_id     INTEGER NOT NULL REFERENCES imports ON DELETE CASCADE,
    source        TEXT NOT NULL,
    ended         INTEGER NOT NULL,
    demonstration INTEGER NOT NULL,
    promoted      INTEGER NOT NULL,  -- whether it is what made the response a demonstration
    UNIQUE (row_id, import_id, source)
);

CREATE TABLE repeated_votes (
    row_id    INTEGER NOT NULL REFERENCES votes ON DELETE CASCADE,
    import_id INTEGER NOT NULL REFERENCES imports ON DELETE CASCADE,
    PRIMARY KEY (row_id, import_id)
) WITHOUT ROWID;

CREATE TABLE repeated_texts (
    row_id    INTEGER NOT NULL REFERENCES texts ON DELETE CASCADE,
    import_id INTEGER NOT NULL REFERENCES imports ON DELETE CASCADE,
    PRIMARY KEY (row_id, import_id)
) WITHOUT ROWID;

-- A prompt holds each text once, though several sources may have given it.
CREATE VIEW response_sources AS
SELECT id, prompt_id, text, ended, source, import_id FROM responses
UNION ALL
SELECT r.id, prompt_id, text, again.ended, again.source, again.import_id
FROM responses r JOIN repeated_responses again ON row_id = r.id WHERE again.source NOT IN ('import', 'edit');

CREATE TRIGGER a_restored_vote_changes_the_queue AFTER DELETE ON retractions
BEGIN
    INSERT INTO prompt_changes (prompt_id) SELECT prompt_id FROM votes WHERE id = old.vote_id;
    INSERT INTO stale_prompts SELECT queue_id, v.prompt_id FROM votes v JOIN prompt_queues q USING (prompt_id)
    WHERE v.id = old.vote_id AND q.comparison_id IS v.comparison_id ON CONFLICT DO NOTHING;
END;

-- `datasets.rate_only` picks the prompts to rate by their columns.
CREATE TRIGGER new_columns_change_the_queue AFTER UPDATE OF columns ON prompts
BEGIN
    INSERT INTO prompt_changes (prompt_id) VALUES (new.id);
    INSERT INTO stale_prompts SELECT queue_id, prompt_id FROM prompt_queues
    WHERE prompt_id = new.id AND comparison_id IS NULL ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_new_filter_changes_the_queue AFTER UPDATE OF rate_only ON datasets
WHEN old.rate_only != new.rate_only
BEGIN
    INSERT INTO stale_prompts SELECT q.id, p.id FROM queues q JOIN prompts p USING (dataset_id)
    WHERE (dataset_id, split) = (new.id, 'train') AND comparison_id IS NULL ON CONFLICT DO NOTHING;
END;
