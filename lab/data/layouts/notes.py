"""Counting what an import drops or assumes, and how it reads judgements, for its report."""

from collections import Counter

from lab.data.layouts.codes import Code

FROM_ZERO = "If 0 is the first answer, add --winner-codes a=0,b=1,tie=2"
UNRATED = "Rows with no winner are added to be rated."
NO_WINNER = "No column says which answer won, so the answers are added to be rated."
LIKE_A_LOG = (
    "The answers were taken as demonstrations to imitate. If this is a log of what a model said, use "
    "--as responses."
)
JOINED = '"input" was joined to "prompt". If it is no part of the prompt, add --map prompt=prompt'
REASONING = "Reasoning was dropped from {rows}, since only what was said is stored."
TOOLS = "The tool definitions in {rows} are not shown to the model."
UNWRAPPED = "The text of {rows} was already in a chat template, and was unwrapped."
MARKERS = "The text of {rows} holds a chat template's markers, which a model would learn to write."
FIRST_TURN = (
    "Only the first turn of {rows} was taken, since the later ones follow answers that are not there."
)
BEST_FIRST = (
    "The list of answers in {rows} was taken as best first. If it is in no order, use --as responses to add "
    "the answers unrated."
)
UNJUDGED = "Answers in {rows} are neither ranked nor good or bad, and were added to be rated."
UNSUBMITTED = "Drafts, and votes that were cancelled or discarded, were left out of {rows}."
DELETED = "Deleted replies were left out of {rows}."
NOT_COMPARED = "The comparison in {rows} was dropped, since the answers are added unrated."
UNTRAINED = "Answers with weight 0 in {rows} will not be trained on."


class Notes:
    """What a row adds counts only once the whole row has been read."""

    def __init__(self) -> None:
        self.seen: Counter[Code] = Counter()
        """The judgements' cells, whether or not they could be read."""
        self.outcomes: Counter[str] = Counter()
        self.ways: dict[str, None] = {}
        """How the judgements were written."""
        self.example = ""
        self._counts: Counter[str] = Counter()
        self._sentences: list[str] = []
        self._judgements: list[tuple[str, str, str]] = []

    def count(self, sentence: str) -> None:
        if sentence not in self._sentences:
            self._sentences.append(sentence)

    def judged(self, outcome: str, way: str = "", example: str = "") -> None:
        self._judgements.append((outcome, way, example))

    def end_row(self, number: int, *, used: bool = True) -> None:
        for sentence in self._sentences if used else ():
            self._counts[sentence] += 1
        for outcome, way, example in self._judgements if used else ():
            self.outcomes[outcome] += 1
            self.ways[way] = None
            self.example = self.example or (example and f"In row {number}, {example}.")
        self._sentences, self._judgements = [], []

    def reading(self, subject: str) -> str:
        """How the judgements were read, with counts and an example."""
        ways = " and as ".join(filter(None, self.ways))
        counts = ", ".join(f"{outcome} {count:,}" for outcome, count in sorted(self.outcomes.items()))
        return f"{subject} were read as {ways}: {counts}. {self.example}".strip() if ways else ""

    def sentences(self) -> list[str]:
        return [text.format(rows=f"{n:,} row{'s' * (n != 1)}") for text, n in self._counts.items()]
