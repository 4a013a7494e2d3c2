-- Nothing here is read by training: a vote in the arena is never a vote in `votes`.
CREATE TABLE comparisons (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    key        TEXT NOT NULL,  -- a hash of what was asked, so that asking again finds it
    dataset_id INTEGER NOT NULL REFERENCES datasets,
    scorer     TEXT,           -- NULL: people judge, in the arena
    sampling   TEXT NOT NULL,  -- JSON
    entrants   TEXT NOT NULL,  -- JSON: each model's name, key and ancestors
    cautions   TEXT NOT NULL,  -- JSON: warnings and notes from the models' lineage
    created    REAL NOT NULL
);

CREATE TABLE comparison_prompts (
    comparison_id INTEGER NOT NULL REFERENCES comparisons,
    prompt_id     INTEGER NOT NULL REFERENCES prompts,
    position      INTEGER NOT NULL,  -- shuffled; the arena serves prompts in this order
    PRIMARY KEY (comparison_id, prompt_id)
);

-- `entrant` is a hash of a model's weights and the sampling settings, so comparisons share answers.
CREATE TABLE test_answers (
    entrant   TEXT NOT NULL,
    prompt_id INTEGER NOT NULL REFERENCES prompts,
    text      TEXT NOT NULL,
    ended     INTEGER NOT NULL,
    PRIMARY KEY (entrant, prompt_id)
);

CREATE TABLE perplexities (
    entrant       TEXT PRIMARY KEY,
    perplexity    REAL,  -- NULL: not a number
    bits_per_byte REAL
);

-- Below, `first` and `second` are places in `entrants`, and `value` is the first one's share of the win.
CREATE TABLE scorer_outcomes (
    comparison_id INTEGER NOT NULL REFERENCES comparisons,
    prompt_id     INTEGER NOT NULL REFERENCES prompts,
    first         INTEGER NOT NULL,
    second        INTEGER NOT NULL,
    value         REAL NOT NULL,
    PRIMARY KEY (comparison_id, prompt_id, first, second)
);

-- A pair as one rater was shown it. The browser gets only the token.
CREATE TABLE arena_tickets (
    id            INTEGER PRIMARY KEY,
    token         TEXT NOT NULL UNIQUE,
    comparison_id INTEGER NOT NULL REFERENCES comparisons,
    prompt_id     INTEGER NOT NULL REFERENCES prompts,
    first         INTEGER NOT NULL,  -- on the left
    second        INTEGER NOT NULL,
    rater         TEXT NOT NULL,
    created       REAL NOT NULL
);
CREATE INDEX arena_tickets_by_comparison ON arena_tickets (comparison_id);

CREATE TABLE arena_votes (
    id        INTEGER PRIMARY KEY,
    ticket_id INTEGER NOT NULL UNIQUE REFERENCES arena_tickets,
    choice    TEXT NOT NULL CHECK (choice IN ('left', 'right', 'tie', 'both_bad', 'skip')),
    created   REAL NOT NULL
);

CREATE TABLE arena_retractions (
    ticket_id INTEGER PRIMARY KEY REFERENCES arena_tickets,
    created   REAL NOT NULL
);

CREATE TRIGGER arena_votes_are_never_changed BEFORE UPDATE ON arena_votes
BEGIN SELECT RAISE(ABORT, 'votes are append-only'); END;
CREATE TRIGGER arena_votes_are_never_deleted BEFORE DELETE ON arena_votes
BEGIN SELECT RAISE(ABORT, 'votes are append-only'); END;

-- The latest report on each scorer and dataset, so that the dashboard can show it without a model.
CREATE TABLE evaluations (
    scorer     TEXT NOT NULL,
    dataset_id INTEGER NOT NULL REFERENCES datasets,
    report     TEXT NOT NULL,  -- JSON
    created    REAL NOT NULL,
    PRIMARY KEY (scorer, dataset_id)
);
