-- What a comparison's endpoints and hub ids stood for when it began.
CREATE TABLE comparison_versions (
    request       TEXT UNIQUE,    -- until the comparison is saved: a hash of what was asked for
    comparison_id INTEGER UNIQUE REFERENCES comparisons ON DELETE CASCADE,  -- from then on
    began         TEXT NOT NULL,  -- the time, which is also the version of its endpoints
    commits       TEXT NOT NULL   -- JSON: by hub id
);
