CREATE TABLE users (
    name     TEXT PRIMARY KEY COLLATE NOCASE,
    role     TEXT NOT NULL CHECK (role IN ('rater', 'admin')),
    password TEXT NOT NULL  -- an argon2 hash
);

CREATE TABLE logins (
    key     TEXT PRIMARY KEY,  -- a hash of the browser's token
    name    TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    expires REAL NOT NULL
);

CREATE TABLE login_attempts (
    name     TEXT PRIMARY KEY COLLATE NOCASE,
    failures INTEGER NOT NULL,
    latest   REAL NOT NULL
);

-- Some of a prompt's responses, put before one rater.
CREATE TABLE assignments (
    id         INTEGER PRIMARY KEY,
    token      TEXT NOT NULL UNIQUE,  -- all that the browser knows of it, and the key of its vote
    dataset_id INTEGER NOT NULL REFERENCES datasets,
    prompt_id  INTEGER NOT NULL REFERENCES prompts,
    rater      TEXT NOT NULL,
    shown      TEXT NOT NULL,  -- JSON: response ids in the order shown
    state      TEXT NOT NULL CHECK (state IN ('open', 'lapsed', 'voted', 'skipped', 'undone')),
    changed    REAL NOT NULL,  -- when it was last shown, or entered its state
    replaces   INTEGER REFERENCES votes,  -- the rater's earlier vote, which this one is to change
    vote_id    INTEGER REFERENCES votes,
    edit_id    INTEGER REFERENCES responses  -- the response that this vote made a demonstration
);
CREATE INDEX assignments_by_prompt ON assignments (prompt_id);
CREATE INDEX assignments_by_state ON assignments (dataset_id, state, rater, changed);

-- The rest is an index of the queue, derived from responses, votes and skips. Pairs are filed under
-- who has judged them, so finding a rater's next one never steps over those that they have done.
CREATE TABLE pairs (
    prompt_id  INTEGER NOT NULL,
    first      INTEGER NOT NULL,
    second     INTEGER NOT NULL,
    dataset_id INTEGER NOT NULL,
    round      INTEGER NOT NULL,  -- every prompt's first pair is offered before any prompt's second
    voted      TEXT NOT NULL,  -- JSON: people's names, sorted
    skipped    TEXT NOT NULL,
    PRIMARY KEY (prompt_id, first, second)
) WITHOUT ROWID;
CREATE INDEX pairs_in_turn ON pairs (dataset_id, voted, skipped, round, prompt_id);

CREATE TABLE piles (
    dataset_id INTEGER NOT NULL,
    voted      TEXT NOT NULL,
    skipped    TEXT NOT NULL,
    size       INTEGER NOT NULL,
    PRIMARY KEY (dataset_id, voted, skipped)
) WITHOUT ROWID;

CREATE TRIGGER a_pair_joins_its_pile AFTER INSERT ON pairs
BEGIN
    INSERT INTO piles VALUES (new.dataset_id, new.voted, new.skipped, 1)
    ON CONFLICT DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER a_pair_leaves_its_pile AFTER DELETE ON pairs
BEGIN
    UPDATE piles SET size = size - 1
    WHERE (dataset_id, voted, skipped) = (old.dataset_id, old.voted, old.skipped);
END;

-- The train prompts whose pairs must be derived again, whoever changed them.
CREATE TABLE stale_prompts (
    dataset_id INTEGER NOT NULL,
    prompt_id  INTEGER NOT NULL,
    PRIMARY KEY (dataset_id, prompt_id)
) WITHOUT ROWID;

CREATE TRIGGER a_response_changes_the_queue AFTER INSERT ON responses
BEGIN
    INSERT INTO stale_prompts SELECT dataset_id, id FROM prompts
    WHERE id = new.prompt_id AND split = 'train' ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_vote_changes_the_queue AFTER INSERT ON votes WHEN new.kind = 'person'
BEGIN
    INSERT INTO stale_prompts SELECT dataset_id, id FROM prompts
    WHERE id = new.prompt_id AND split = 'train' ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_retraction_changes_the_queue AFTER INSERT ON retractions
BEGIN
    INSERT INTO stale_prompts SELECT dataset_id, id FROM prompts
    WHERE id = (SELECT prompt_id FROM votes WHERE id = new.vote_id) AND split = 'train'
    ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_skip_changes_the_queue AFTER UPDATE OF state ON assignments
WHEN 'skipped' IN (old.state, new.state)
BEGIN
    INSERT INTO stale_prompts SELECT dataset_id, id FROM prompts
    WHERE id = new.prompt_id AND split = 'train' ON CONFLICT DO NOTHING;
END;
