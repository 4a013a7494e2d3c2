-- A log of the prompts whose responses or votes have changed, so that statistics reread only those.
CREATE TABLE prompt_changes (id INTEGER PRIMARY KEY, prompt_id INTEGER NOT NULL);

CREATE TRIGGER a_new_prompt_is_logged AFTER INSERT ON prompts
BEGIN INSERT INTO prompt_changes (prompt_id) VALUES (new.id); END;
CREATE TRIGGER a_deleted_prompt_is_logged AFTER DELETE ON prompts
BEGIN INSERT INTO prompt_changes (prompt_id) VALUES (old.id); END;
CREATE TRIGGER a_new_response_is_logged AFTER INSERT ON responses
BEGIN INSERT INTO prompt_changes (prompt_id) VALUES (new.prompt_id); END;
CREATE TRIGGER a_changed_response_is_logged AFTER UPDATE ON responses
BEGIN INSERT INTO prompt_changes (prompt_id) VALUES (new.prompt_id); END;
CREATE TRIGGER a_deleted_response_is_logged AFTER DELETE ON responses
BEGIN INSERT INTO prompt_changes (prompt_id) VALUES (old.prompt_id); END;
CREATE TRIGGER a_new_vote_is_logged AFTER INSERT ON votes
BEGIN INSERT INTO prompt_changes (prompt_id) VALUES (new.prompt_id); END;
CREATE TRIGGER a_deleted_vote_is_logged AFTER DELETE ON votes
BEGIN INSERT INTO prompt_changes (prompt_id) VALUES (old.prompt_id); END;
CREATE TRIGGER a_retraction_is_logged AFTER INSERT ON retractions
BEGIN INSERT INTO prompt_changes (prompt_id) SELECT prompt_id FROM votes WHERE id = new.vote_id; END;
