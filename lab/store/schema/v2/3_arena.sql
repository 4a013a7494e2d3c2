-- Version 1's tickets become assignments, and its arena votes become votes.
INSERT INTO votes (prompt_id, key, rater, kind, ranking, shown, label, note, created, comparison_id)
SELECT prompt_id, token, rater, 'person',
    CASE choice
        WHEN 'left' THEN printf('[[%d], [%d]]', first, second)
        WHEN 'right' THEN printf('[[%d], [%d]]', second, first)
        ELSE printf('[[%d, %d]]', first, second)
    END,
    printf('[%d, %d]', first, second), CASE choice WHEN 'both_bad' THEN 'bad' END, '', v.created, comparison_id
FROM arena_votes v JOIN arena_tickets t ON t.id = ticket_id WHERE choice != 'skip' ORDER BY v.id;

INSERT INTO retractions (vote_id, created)
SELECT v.id, r.created FROM arena_retractions r JOIN arena_tickets t ON t.id = ticket_id
JOIN votes v ON (v.prompt_id, v.key) = (t.prompt_id, t.token);

INSERT INTO assignments (token, queue_id, prompt_id, rater, shown, state, changed, vote_id)
SELECT token, q.id, t.prompt_id, t.rater, printf('[%d, %d]', first, second),
    CASE
        WHEN r.ticket_id IS NOT NULL THEN 'undone'
        WHEN choice = 'skip' THEN 'skipped'
        WHEN choice IS NOT NULL THEN 'voted'
        -- A rater could hold several tickets, and was shown the latest.
        WHEN t.id = max(CASE WHEN choice IS NULL THEN t.id END) OVER (PARTITION BY q.id, t.rater) THEN 'open'
        ELSE 'lapsed'
    END,
    coalesce(r.created, a.created, t.created), v.id
FROM arena_tickets t JOIN queues q ON q.comparison_id = t.comparison_id
LEFT JOIN arena_votes a ON a.ticket_id = t.id
LEFT JOIN arena_retractions r ON r.ticket_id = t.id
LEFT JOIN votes v ON (v.prompt_id, v.key) = (t.prompt_id, t.token)
ORDER BY t.id;

DROP TABLE arena_retractions;
DROP TABLE arena_votes;
DROP TABLE arena_tickets;

-- The queue works out a prompt's turn from its position, so positions have no gaps.
UPDATE comparison_prompts SET position = dense.position FROM (
    SELECT rowid AS id, row_number() OVER (PARTITION BY comparison_id ORDER BY position) - 1 AS position
    FROM comparison_prompts
) AS dense WHERE dense.id = comparison_prompts.rowid;
