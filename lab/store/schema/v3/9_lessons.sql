-- JSON: how a round's run was taught. Set as it starts to train.
ALTER TABLE rounds ADD COLUMN lesson TEXT;

-- These were the defaults, which the next round would otherwise take for the user's choices.
UPDATE rounds SET settings = json_remove(settings, '$.guided')
WHERE NOT json_extract(settings, '$.guided');
UPDATE rounds SET settings = json_remove(settings, '$.selector')
WHERE json_extract(settings, '$.selector') = 'gap' AND state = 'finished';
