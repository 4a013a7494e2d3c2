"""What a report says of the rows in which something was dropped or left as it was."""

UNRATED = "The answers in {rows} have no winner, and were added to be rated."
EDITED = "The edit in {rows} beats both answers, and is an answer to imitate."
UNJUDGED = "Answers in {rows} are neither ranked nor good or bad, and were added to be rated."
REASONING = "Reasoning was dropped from {rows}, since only what was said is stored."
TOOLS = "The tool definitions in {rows} are not shown to the model."
UNWRAPPED = "The text of {rows} was already in a chat template, and was unwrapped."
MARKERS = "The text of {rows} holds a chat template's markers, which are stored as ordinary text."
FIRST_TURN = (
    "Only the first turn of {rows} was taken, since the later ones follow answers that are not there."
)
UNSUBMITTED = "Drafts, and votes that were cancelled or discarded, were left out of {rows}."
DELETED = "Deleted replies were left out of {rows}."
NOT_COMPARED = "The comparison in {rows} was dropped, since the answers are added unrated."
UNTRAINED = "Answers with weight 0 in {rows} will not be trained on."
MODEL_RATER = "The rater of {rows} is named like a model, so those votes are a scorer's."
