-- A round reads and clears its candidates by its own id, which is not first in their key.
CREATE INDEX candidates_by_round ON candidates (round_id);
