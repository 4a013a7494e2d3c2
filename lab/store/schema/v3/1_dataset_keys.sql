-- What runs and comparisons know a dataset by, whatever it is renamed to. Until now that was its name.
ALTER TABLE datasets ADD COLUMN key TEXT NOT NULL DEFAULT '';
UPDATE datasets SET key = name;
CREATE UNIQUE INDEX datasets_by_key ON datasets (key);
