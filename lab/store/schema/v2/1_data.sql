ALTER TABLE datasets ADD COLUMN system TEXT NOT NULL DEFAULT '';
ALTER TABLE datasets ADD COLUMN probes TEXT NOT NULL DEFAULT '[]';         -- JSON: the team's own probes
ALTER TABLE datasets ADD COLUMN waived TEXT NOT NULL DEFAULT '[]';         -- JSON: names of checks for harm
ALTER TABLE datasets ADD COLUMN shown_columns TEXT NOT NULL DEFAULT '[]';  -- JSON: what raters see of `columns`
ALTER TABLE datasets ADD COLUMN rate_only TEXT NOT NULL DEFAULT '{}';      -- JSON: the `columns` of prompts to rate

ALTER TABLE registry ADD COLUMN system TEXT NOT NULL DEFAULT '';

ALTER TABLE comparisons ADD COLUMN system TEXT NOT NULL DEFAULT '';
ALTER TABLE comparisons ADD COLUMN checks TEXT;  -- JSON; NULL: not checked for harm

ALTER TABLE prompts ADD COLUMN question TEXT NOT NULL DEFAULT '';  -- `question_key`, which decides the split
CREATE INDEX prompts_by_question ON prompts (dataset_id, question);
ALTER TABLE prompts ADD COLUMN columns TEXT NOT NULL DEFAULT '{}';  -- JSON: the source row's extra columns

-- Each is NULL where it is not known.
ALTER TABLE responses ADD COLUMN batch TEXT;     -- shared by the responses that one job wrote
ALTER TABLE responses ADD COLUMN sampling TEXT;  -- JSON
ALTER TABLE responses ADD COLUMN created REAL;

-- A cache of what judges have said, so that nothing is paid for twice.
CREATE TABLE judgements (
    scorer    TEXT NOT NULL,  -- a hash of its identity and rubric, without transport options
    key       TEXT NOT NULL,  -- a hash of the prompt and the answers, in the order asked
    prompt_id INTEGER REFERENCES prompts ON DELETE CASCADE,  -- NULL: not a stored prompt
    value     REAL,           -- NULL: it gave no opinion
    reason    TEXT NOT NULL,
    created   REAL NOT NULL,
    PRIMARY KEY (scorer, key)
);
CREATE INDEX judgements_by_prompt ON judgements (prompt_id);

CREATE TABLE rounds (
    id         INTEGER PRIMARY KEY,
    dataset_id INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    state      TEXT NOT NULL,  -- the step that it has reached
    model      TEXT NOT NULL,  -- the one that writes its candidates
    budget     INTEGER NOT NULL,  -- in votes
    settings   TEXT NOT NULL,  -- JSON
    run        TEXT,
    report     TEXT,           -- JSON: gain and harm on validation prompts
    created    REAL NOT NULL,
    finished   REAL,
    UNIQUE (dataset_id, number)
);

-- The pairs that a round has selected for votes.
CREATE TABLE round_pairs (
    round_id  INTEGER NOT NULL REFERENCES rounds ON DELETE CASCADE,
    prompt_id INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    first     INTEGER NOT NULL,  -- response ids, the lower first
    second    INTEGER NOT NULL,
    priority  INTEGER NOT NULL,  -- the lowest is offered first
    selector  TEXT NOT NULL,     -- only pairs picked at random estimate agreement and bias fairly
    PRIMARY KEY (prompt_id, first, second, round_id)
) WITHOUT ROWID;
CREATE INDEX round_pairs_by_round ON round_pairs (round_id);
