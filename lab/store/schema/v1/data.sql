CREATE TABLE datasets (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    guidelines TEXT NOT NULL DEFAULT '',
    overlap    INTEGER NOT NULL DEFAULT 1 CHECK (overlap >= 1),
    created    REAL NOT NULL
);

-- Every `key` is a hash of the row's content, so adding the same thing twice adds nothing.
CREATE TABLE prompts (
    id         INTEGER PRIMARY KEY,
    dataset_id INTEGER NOT NULL REFERENCES datasets,
    key        TEXT NOT NULL,
    messages   TEXT NOT NULL,  -- JSON: [{role, content}]
    split      TEXT NOT NULL CHECK (split IN ('train', 'test')),
    UNIQUE (dataset_id, key)
);
CREATE INDEX prompts_by_split ON prompts (dataset_id, split);

CREATE TABLE responses (
    id            INTEGER PRIMARY KEY,
    prompt_id     INTEGER NOT NULL REFERENCES prompts,
    key           TEXT NOT NULL,
    text          TEXT NOT NULL,
    ended         INTEGER NOT NULL,  -- 0: cut off at the token limit
    source        TEXT NOT NULL,
    demonstration INTEGER NOT NULL,
    UNIQUE (prompt_id, key)
);

CREATE TABLE texts (
    id         INTEGER PRIMARY KEY,
    dataset_id INTEGER NOT NULL REFERENCES datasets,
    key        TEXT NOT NULL,
    text       TEXT NOT NULL,
    split      TEXT NOT NULL CHECK (split IN ('train', 'test')),
    UNIQUE (dataset_id, key)
);

CREATE TABLE votes (
    id        INTEGER PRIMARY KEY,
    prompt_id INTEGER NOT NULL REFERENCES prompts,
    key       TEXT NOT NULL,  -- chosen by the writer, so that a retry is stored once
    rater     TEXT NOT NULL,
    kind      TEXT NOT NULL CHECK (kind IN ('person', 'scorer')),
    ranking   TEXT NOT NULL,  -- JSON: response ids in tiers, best first
    shown     TEXT NOT NULL,  -- JSON: response ids in the order shown
    label     TEXT CHECK (label IN ('good', 'bad')),
    note      TEXT NOT NULL,
    seconds   REAL,
    created   REAL NOT NULL,
    UNIQUE (prompt_id, key)
);
CREATE INDEX votes_by_rater ON votes (rater, id);

CREATE TABLE retractions (
    vote_id INTEGER PRIMARY KEY REFERENCES votes,
    created REAL NOT NULL
);

CREATE VIEW standing_votes AS
SELECT * FROM votes WHERE NOT EXISTS (SELECT 1 FROM retractions WHERE vote_id = votes.id);

CREATE TRIGGER votes_are_never_changed BEFORE UPDATE ON votes
BEGIN SELECT RAISE(ABORT, 'votes are append-only'); END;
CREATE TRIGGER votes_are_never_deleted BEFORE DELETE ON votes
BEGIN SELECT RAISE(ABORT, 'votes are append-only'); END;
