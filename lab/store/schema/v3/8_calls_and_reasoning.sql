ALTER TABLE datasets ADD COLUMN reasoning INTEGER NOT NULL DEFAULT 0;

-- `calls` is JSON, as a message's "tool_calls". A prompt's tools are in the first of its messages.
ALTER TABLE responses ADD COLUMN calls TEXT NOT NULL DEFAULT '[]';
ALTER TABLE responses ADD COLUMN reasoning TEXT NOT NULL DEFAULT '';
ALTER TABLE test_answers ADD COLUMN calls TEXT NOT NULL DEFAULT '[]';
ALTER TABLE test_answers ADD COLUMN reasoning TEXT NOT NULL DEFAULT '';
ALTER TABLE candidates ADD COLUMN calls TEXT NOT NULL DEFAULT '[]';
ALTER TABLE candidates ADD COLUMN reasoning TEXT NOT NULL DEFAULT '';
ALTER TABLE edit_rivals ADD COLUMN calls TEXT NOT NULL DEFAULT '[]';
ALTER TABLE edit_rivals ADD COLUMN reasoning TEXT NOT NULL DEFAULT '';

DROP VIEW response_sources;
CREATE VIEW response_sources AS
SELECT id, prompt_id, text, ended, calls, reasoning, source, import_id FROM responses
UNION ALL
SELECT r.id, prompt_id, text, again.ended, calls, reasoning, again.source, again.import_id
FROM responses r JOIN repeated_responses again ON row_id = r.id WHERE again.source NOT IN ('import', 'edit');
