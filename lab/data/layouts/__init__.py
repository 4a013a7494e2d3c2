"""From numbered rows to prompts, responses and votes. Nothing here knows about files.

Once, from the first rows:
    naming       gives each column a role, and `columns` holds the result.
    detection    picks the layout that fits the roles.
    doubts       stops the import if an unused column would change the meaning.
Then for each row, run by `layout`:
    cleaning     unwraps `templates`, and refuses media.
    entries      reads the row, as do `rankings` (scores, lists and trees) and `votes` (the lab's own export).
    turns        finds its prompt and answers, with `implicit` where the answers hold the prompt.
    judgements   makes votes of winners and labels, by their `codes`, as `label_studio` does of annotations.
    extras       keeps the other columns with the prompt.
    notes        counts what was dropped or assumed, for the report.
`values` reads one cell, and `nested` the fields inside one.
"""
