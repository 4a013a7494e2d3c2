-- The response that the rater's edit began from, so that the edit comes back on its own side.
ALTER TABLE assignments ADD COLUMN edited INTEGER;

-- Undo stays in its round: it does not reach a decision from before a round's voting opened or closed.
ALTER TABLE assignments ADD COLUMN settled INTEGER NOT NULL DEFAULT 0;

CREATE TRIGGER a_round_settles_decisions AFTER UPDATE OF state ON rounds
WHEN (old.state = 'rating') != (new.state = 'rating')
BEGIN
    UPDATE assignments SET settled = 1 WHERE state IN ('voted', 'skipped') AND NOT settled
    AND queue_id IN (SELECT id FROM queues WHERE dataset_id = new.dataset_id AND comparison_id IS NULL);
END;

UPDATE assignments SET settled = 1 WHERE state IN ('voted', 'skipped') AND EXISTS (
    SELECT 1 FROM rounds r JOIN queues q USING (dataset_id)
    WHERE q.id = queue_id AND q.comparison_id IS NULL AND r.state != 'generating'
    AND (assignments.changed < r.created OR (r.state != 'rating' AND NOT EXISTS (
        SELECT 1 FROM rounds later WHERE (later.dataset_id, later.state) = (r.dataset_id, 'rating')
    )))
);
