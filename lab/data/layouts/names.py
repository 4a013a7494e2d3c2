"""The usual names of each role's column, as `column_key` spells them, with the likeliest first.

A name with `+` is several columns that must all be there, and `*` stands for any text.
"""

_STEMS = ("conversation", "response", "answer", "output", "completion", "option", "reply")
_LETTERED = " ".join(  # Two lettered columns may as well be a pair of answers.
    "+".join(stem + letter for letter in "abcdefghij"[:count])
    for stem in ("", "option_", "choice_")
    for count in range(10, 2, -1)
)

# Roles are given their columns in this order.
USUAL = {
    "prompt": "prompt messages conversations conversation instruction question query problem prompts turns "
    "input context",
    "options": f"options choices.text choices {_LETTERED}",
    "reference": "answer correct correct_answer answer_key answerkey answer_idx label target",
    "chosen": "chosen chosen_messages chosen_response response_chosen preferred_output",
    "rejected": "rejected rejected_messages rejected_response response_rejected non_preferred_output",
    "a": " ".join(f"{stem}_a {stem}1 {stem}_1" for stem in _STEMS) + " a left",
    "b": " ".join(f"{stem}_b {stem}2 {stem}_2" for stem in _STEMS) + " b right",
    "response": "completion response output answer responses completions answers choices.message",
    "ranked": "",
    "winner": "winner preference.responses preference.value preference preferred better better_response_id "
    "comparison which_*better*",
    "label": "label kto_tag",
    "score": "scores score overall_score rewards reward ratings rating",
    "rank": "rank ranks",
    "rater": "rater annotator judge evaluator reviewer labeler labeller worker rater_id annotator_id "
    "worker_id workerid your_name *.responses.users responses.*.user_id",
    "status": "*.responses.status responses.*.status",
    "note": "note notes comment",
    "edit": "edit",
    "source": "model models model_id model_name generator",
    "ended": "ended finish_reason stop_reason",
    "system": "system system_prompt request.instructions",
    "media": "images image image_url image_path videos video audios audio",
    "tools": "tools functions",
    "id": "message_id id",
    "parent": "parent_id parent_message_id",
    **{role: role for role in ("text", "instances", "history", "split", "model_a", "model_b", "tstamp")},
    **{role: role for role in ("turn", "role", "responses", "ranking")},
}
LISTS = {"responses", "completions", "answers", "choices", "turns"}
"""In these, a list that is written as text is several texts. In any other column of text it is one."""
WRAPPERS = {"data", "fields", "input", "inputs", "output", "outputs", "request", "response", "body", *LISTS}
"""Objects, and lists of them, whose fields count as columns."""
