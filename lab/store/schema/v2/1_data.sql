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
