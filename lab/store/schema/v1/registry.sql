-- The models and scorers that an operator offers to browsers, which can name nothing else on the server.
CREATE TABLE registry (
    kind TEXT NOT NULL CHECK (kind IN ('model', 'scorer')),
    name TEXT NOT NULL,
    spec TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
