-- Votes can be deleted or changed only while this has a row. A confirmed removal adds one, and takes
-- it out before it commits, so no other connection ever sees it.
CREATE TABLE erasing (confirmed INTEGER NOT NULL);

DROP TRIGGER votes_are_never_deleted;
CREATE TRIGGER votes_are_deleted_only_when_confirmed BEFORE DELETE ON votes
WHEN NOT EXISTS (SELECT 1 FROM erasing)
BEGIN SELECT RAISE(ABORT, 'votes are append-only'); END;

DROP TRIGGER votes_are_never_changed;
CREATE TRIGGER votes_are_never_changed BEFORE UPDATE ON votes
WHEN NOT EXISTS (SELECT 1 FROM erasing)
BEGIN SELECT RAISE(ABORT, 'votes are append-only'); END;

-- SQLite gives a deleted last row's id to the next row, and a user or a running job may still hold that
-- id. Version 1's tables cannot be given AUTOINCREMENT, so inserts start above these.
CREATE TABLE deleted_ids (name TEXT PRIMARY KEY, highest INTEGER NOT NULL) WITHOUT ROWID;

-- Version 1's foreign keys do not cascade, so triggers do it for them.
CREATE TRIGGER a_vote_takes_its_retraction BEFORE DELETE ON votes
BEGIN DELETE FROM retractions WHERE vote_id = old.id; END;

CREATE TRIGGER a_prompt_takes_its_rows BEFORE DELETE ON prompts
BEGIN
    DELETE FROM votes WHERE prompt_id = old.id;
    DELETE FROM responses WHERE prompt_id = old.id;
    DELETE FROM pairs WHERE prompt_id = old.id;
    DELETE FROM stale_prompts
    WHERE prompt_id = old.id AND queue_id IN (SELECT id FROM queues WHERE dataset_id = old.dataset_id);
    DELETE FROM comparison_prompts WHERE prompt_id = old.id;
    DELETE FROM scorer_outcomes WHERE prompt_id = old.id;
    DELETE FROM test_answers WHERE prompt_id = old.id;
END;

CREATE TRIGGER a_comparison_takes_its_rows BEFORE DELETE ON comparisons
BEGIN
    DELETE FROM votes WHERE comparison_id = old.id;
    DELETE FROM comparison_prompts WHERE comparison_id = old.id;
    DELETE FROM scorer_outcomes WHERE comparison_id = old.id;
END;

CREATE TRIGGER a_dataset_takes_its_rows BEFORE DELETE ON datasets
BEGIN
    DELETE FROM comparisons WHERE dataset_id = old.id;
    DELETE FROM prompts WHERE dataset_id = old.id;
    DELETE FROM texts WHERE dataset_id = old.id;
    DELETE FROM evaluations WHERE dataset_id = old.id;
END;

CREATE TRIGGER a_queue_takes_its_stale_prompts AFTER DELETE ON queues
BEGIN DELETE FROM stale_prompts WHERE queue_id = old.id; END;

CREATE TRIGGER a_deleted_response_changes_the_queue AFTER DELETE ON responses
BEGIN
    INSERT INTO stale_prompts SELECT queue_id, prompt_id FROM prompt_queues
    WHERE prompt_id = old.prompt_id AND comparison_id IS NULL ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER a_deleted_vote_changes_the_queue AFTER DELETE ON votes
BEGIN
    INSERT INTO stale_prompts SELECT queue_id, prompt_id FROM prompt_queues
    WHERE prompt_id = old.prompt_id AND comparison_id IS old.comparison_id ON CONFLICT DO NOTHING;
END;

-- Without these, each deleted row would scan the tables that refer to it.
CREATE INDEX assignments_by_replaced ON assignments (replaces) WHERE replaces IS NOT NULL;
CREATE INDEX assignments_by_vote ON assignments (vote_id) WHERE vote_id IS NOT NULL;
CREATE INDEX assignments_by_edit ON assignments (edit_id) WHERE edit_id IS NOT NULL;
CREATE INDEX comparison_prompts_by_prompt ON comparison_prompts (prompt_id);
CREATE INDEX scorer_outcomes_by_prompt ON scorer_outcomes (prompt_id);
CREATE INDEX test_answers_by_prompt ON test_answers (prompt_id);
