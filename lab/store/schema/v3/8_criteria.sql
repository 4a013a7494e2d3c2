ALTER TABLE datasets ADD COLUMN criteria TEXT NOT NULL DEFAULT '[]';  -- JSON, as in a criteria file
ALTER TABLE datasets ADD COLUMN helper TEXT NOT NULL DEFAULT '';      -- a registered name, or a model's spec
