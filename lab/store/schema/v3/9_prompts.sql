-- A registered model's prompt can hold examples, and can take the place of the prompts' own system turn.
ALTER TABLE registry ADD COLUMN examples TEXT NOT NULL DEFAULT '[]';  -- JSON: [{prompt, answer}]
ALTER TABLE registry ADD COLUMN replaces TEXT NOT NULL DEFAULT '';
ALTER TABLE registry ADD COLUMN found_for INTEGER REFERENCES datasets ON DELETE SET NULL;

-- The model that the team runs today: a registered name or a spec.
ALTER TABLE datasets ADD COLUMN deployed TEXT NOT NULL DEFAULT '';
