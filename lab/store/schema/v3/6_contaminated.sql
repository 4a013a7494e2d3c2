-- A comparison on prompts that a model was trained on now withholds its yes. Only a warning's words said so.
UPDATE comparisons SET cautions = json_set(cautions, '$.contaminated', json('true'))
WHERE EXISTS (
    SELECT 1 FROM json_each(cautions, '$.warnings')
    WHERE value GLOB '* was trained on * of these * test prompts *'
);
