-- A dataset has a queue of its train prompts, and each arena has one of test prompts.
CREATE TABLE queues (
    id            INTEGER PRIMARY KEY,
    dataset_id    INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
    comparison_id INTEGER REFERENCES comparisons ON DELETE CASCADE,  -- NULL: the dataset's own
    UNIQUE (dataset_id, comparison_id)
);
INSERT INTO queues (id, dataset_id) SELECT id, id FROM datasets;
INSERT INTO queues (dataset_id, comparison_id) SELECT dataset_id, id FROM comparisons WHERE scorer IS NULL;

CREATE TRIGGER a_dataset_has_a_queue AFTER INSERT ON datasets
BEGIN INSERT INTO queues (dataset_id) VALUES (new.id); END;
CREATE TRIGGER an_arena_has_a_queue AFTER INSERT ON comparisons WHEN new.scorer IS NULL
BEGIN INSERT INTO queues (dataset_id, comparison_id) VALUES (new.dataset_id, new.id); END;

-- An arena's votes rank indices into its `entrants`, not response ids. Two things keep them from
-- training: it reads `standing_votes`, which leaves them out, and they can only be on test prompts.
ALTER TABLE votes ADD COLUMN comparison_id INTEGER REFERENCES comparisons;
CREATE INDEX votes_by_arena ON votes (comparison_id, prompt_id) WHERE comparison_id IS NOT NULL;

DROP VIEW standing_votes;
CREATE VIEW standing_votes AS SELECT * FROM votes
WHERE comparison_id IS NULL AND NOT EXISTS (SELECT 1 FROM retractions WHERE vote_id = votes.id);
CREATE VIEW standing_arena_votes AS SELECT * FROM votes
WHERE comparison_id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM retractions WHERE vote_id = votes.id);

CREATE TRIGGER arena_votes_are_on_test_prompts BEFORE INSERT ON votes
WHEN new.comparison_id IS NOT NULL AND (SELECT split FROM prompts WHERE id = new.prompt_id) != 'test'
BEGIN SELECT RAISE(ABORT, 'arena votes are on test prompts'); END;

DROP TRIGGER a_response_changes_the_queue;
DROP TRIGGER a_vote_changes_the_queue;
DROP TRIGGER a_retraction_changes_the_queue;
DROP TRIGGER a_skip_changes_the_queue;
DROP TABLE pairs;
DROP TABLE piles;
DROP TABLE stale_prompts;

-- Some of a prompt's answers, put before one rater.
ALTER TABLE assignments RENAME TO old_assignments;
CREATE TABLE assignments (
    id        INTEGER PRIMARY KEY,
    token     TEXT NOT NULL UNIQUE,  -- all that the browser knows of it, and the key of its vote
    queue_id  INTEGER NOT NULL REFERENCES queues ON DELETE CASCADE,
    prompt_id INTEGER NOT NULL REFERENCES prompts ON DELETE CASCADE,
    rater     TEXT NOT NULL,
    shown     TEXT NOT NULL,  -- JSON: response ids, or indices of entrants, in the order shown
    state     TEXT NOT NULL CHECK (state IN ('open', 'lapsed', 'voted', 'skipped', 'undone')),
    changed   REAL NOT NULL,  -- when it was last shown, or entered its state
    replaces  INTEGER REFERENCES votes ON DELETE SET NULL,  -- the earlier vote that this one is to change
    vote_id   INTEGER REFERENCES votes ON DELETE CASCADE,
    edit_id   INTEGER REFERENCES responses ON DELETE SET NULL  -- what this vote made a demonstration
);
INSERT INTO assignments SELECT * FROM old_assignments;
DROP TABLE old_assignments;
CREATE INDEX assignments_by_prompt ON assignments (prompt_id);
CREATE INDEX assignments_by_state ON assignments (queue_id, state, rater, changed);

-- The rest is an index of the queues, derived from answers, votes and skips.
CREATE TABLE pairs (
    prompt_id INTEGER NOT NULL,
    queue_id  INTEGER NOT NULL REFERENCES queues ON DELETE CASCADE,
    first     INTEGER NOT NULL,
    second    INTEGER NOT NULL,
    cut_off   INTEGER NOT NULL,  -- this and `voters` are the pair's lane
    voters    INTEGER NOT NULL,
    priority  INTEGER NOT NULL,  -- in a lane, the lowest is offered first
    seen      TEXT NOT NULL,     -- JSON: {rater: "voted" or "skipped"}
    PRIMARY KEY (prompt_id, queue_id, first, second)
) WITHOUT ROWID;
CREATE INDEX pairs_in_turn ON pairs (queue_id, cut_off, voters, priority, prompt_id);

CREATE TABLE lanes (
    queue_id INTEGER NOT NULL REFERENCES queues ON DELETE CASCADE,
    cut_off  INTEGER NOT NULL,
    voters   INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    PRIMARY KEY (queue_id, cut_off, voters)
) WITHOUT ROWID;

-- How many of a lane's pairs a rater has seen, and their cursor in it. They have seen every pair
-- before (priority, prompt_id), so finding their next one does not step over those again.
CREATE TABLE rater_lanes (
    queue_id  INTEGER NOT NULL REFERENCES queues ON DELETE CASCADE,
    cut_off   INTEGER NOT NULL,
    voters    INTEGER NOT NULL,
    rater     TEXT NOT NULL,
    voted     INTEGER NOT NULL,
    skipped   INTEGER NOT NULL,
    priority  INTEGER,  -- NULL: the start of the lane
    prompt_id INTEGER,
    PRIMARY KEY (queue_id, cut_off, voters, rater)
) WITHOUT ROWID;

CREATE TRIGGER a_pair_joins_its_lane AFTER INSERT ON pairs
BEGIN
    INSERT INTO lanes VALUES (new.queue_id, new.cut_off, new.voters, 1)
    ON CONFLICT DO UPDATE SET size = size + 1;
    INSERT INTO rater_lanes (queue_id, cut_off, voters, rater, voted, skipped)
    SELECT new.queue_id, new.cut_off, new.voters, key, value = 'voted', value = 'skipped'
    FROM json_each(new.seen) WHERE true
    ON CONFLICT DO UPDATE SET voted = voted + excluded.voted, skipped = skipped + excluded.skipped;
    UPDATE rater_lanes SET priority = new.priority, prompt_id = new.prompt_id
    WHERE (queue_id, cut_off, voters) = (new.queue_id, new.cut_off, new.voters)
        AND (priority, prompt_id) > (new.priority, new.prompt_id)
        AND rater NOT IN (SELECT key FROM json_each(new.seen));
END;
CREATE TRIGGER a_pair_leaves_its_lane AFTER DELETE ON pairs
BEGIN
    UPDATE lanes SET size = size - 1
    WHERE (queue_id, cut_off, voters) = (old.queue_id, old.cut_off, old.voters);
    UPDATE rater_lanes SET
        voted = voted - (SELECT value = 'voted' FROM json_each(old.seen) WHERE key = rater),
        skipped = skipped - (SELECT value = 'skipped' FROM json_each(old.seen) WHERE key = rater)
    WHERE (queue_id, cut_off, voters) = (old.queue_id, old.cut_off, old.voters)
        AND rater IN (SELECT key FROM json_each(old.seen));
END;

-- The prompts whose pairs must be derived again, whoever changed them.
CREATE TABLE stale_prompts (
    queue_id  INTEGER NOT NULL,
    prompt_id INTEGER NOT NULL,
    PRIMARY KEY (queue_id, prompt_id)
) WITHOUT ROWID;

-- The queues that a prompt can be in.
CREATE VIEW prompt_queues AS
SELECT q.id AS queue_id, p.id AS prompt_id, q.comparison_id
FROM prompts p JOIN queues q USING (dataset_id) WHERE (p.split = 'train') = (q.comparison_id IS NULL);

INSERT INTO stale_prompts SELECT queue_id, prompt_id FROM prompt_queues;

CREATE TRIGGER a_response_changes_the_queue AFTER INSERT ON responses
BEGIN
    INSERT INTO stale_prompts SELECT queue_id, prompt_id FROM prompt_queues
    WHERE prompt_id = new.prompt_id AND comparison_id IS NULL ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_test_prompt_joins_the_arena AFTER INSERT ON comparison_prompts
BEGIN
    INSERT INTO stale_prompts SELECT queue_id, prompt_id FROM prompt_queues
    WHERE prompt_id = new.prompt_id AND comparison_id = new.comparison_id ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_vote_changes_the_queue AFTER INSERT ON votes WHEN new.kind = 'person'
BEGIN
    INSERT INTO stale_prompts SELECT queue_id, prompt_id FROM prompt_queues
    WHERE prompt_id = new.prompt_id AND comparison_id IS new.comparison_id ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_retraction_changes_the_queue AFTER INSERT ON retractions
BEGIN
    INSERT INTO stale_prompts SELECT queue_id, v.prompt_id FROM votes v JOIN prompt_queues q USING (prompt_id)
    WHERE v.id = new.vote_id AND q.comparison_id IS v.comparison_id ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_skip_changes_the_queue AFTER UPDATE OF state ON assignments
WHEN 'skipped' IN (old.state, new.state)
BEGIN INSERT INTO stale_prompts VALUES (new.queue_id, new.prompt_id) ON CONFLICT DO NOTHING; END;
