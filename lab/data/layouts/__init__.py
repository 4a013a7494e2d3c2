"""From numbered rows to prompts, responses and votes. Nothing here knows about files.

Once, from a `survey` of the rows and the user's `options`:
    matching     takes the first layout in `table` whose `columns` the rows have, by their `names`.
    questions    stops the import at an unclear code or at `suspects`, and proposes options.
    hints        tries each proposal on the rows, and offers those that work.
Then `reading` takes each row through:
    tools        which rewrites the rows of one tool or dataset as plain ones.
    entries      which makes an entry of the row's `turns`, with its `judgements` or `rankings`.
    extras       which keeps its other columns with the prompt.
    tally        which counts it, with its `notes`, for the report.
"""
