"""Which pairs of a prompt's responses people are asked about, and in what order."""

from collections.abc import Collection, Iterable, Mapping

from lab.store import columns, datasets, rounds
from lab.store.database import Database
from lab.store.queues import Queue
from lab.types import Response

MOST_RANKED = 8


def offered(
    db: Database,
    queue: Queue,
    prompt_id: int,
    responses: Mapping[int, Response],
    voted: Iterable[tuple[int, int]],
) -> dict[tuple[int, int], int]:
    """A train prompt's pairs, each with its priority. Every prompt's first comes before any one's second."""
    selected = rounds.pairs_of_prompt(db, prompt_id)
    if queue.round:
        return {pair: priority for pair, (number, priority) in selected.items() if number == queue.round}
    if queue.rate_only and not columns.matches(datasets.prompt(db, prompt_id).columns, queue.rate_only):
        return {}
    return {pair: turn for turn, pair in enumerate(_in_turn(responses, voted, selected))}


def _in_turn(
    responses: Mapping[int, Response], voted: Iterable[tuple[int, int]], selected: Collection[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Ids, the lower first. Pairs of whole answers lead, and any that was `voted` on is among them."""
    distinct: dict[object, int] = {}
    for response in responses.values():
        if response.source != "edit":  # An edit is its author's vote.
            distinct.setdefault((response.text.strip(), response.calls), response.id)
    ids = list(distinct.values())
    index = {response: at for at, response in enumerate(ids)}

    def turn(pair: tuple[int, int]) -> tuple[bool, int, int, int]:
        # Of four responses: 0-1 and 2-3 show each once, then 1-2 links them all, then the rest.
        first, gap = index[pair[0]], index[pair[1]] - index[pair[0]]
        return is_cut_off(responses, pair), gap, first // gap % 2, first

    # A response meets only its neighbours, or a prompt with hundreds would swamp the queue. One that a
    # round wrote meets only the answer that it was selected with.
    paired = {response for pair in selected for response in pair}
    free = [response for response in ids if response not in paired]
    near = {(one, other) for at, one in enumerate(free) for other in free[at + 1 : at + MOST_RANKED]}
    return sorted(near | {pair for pair in (*voted, *selected) if index.keys() >= {*pair}}, key=turn)


def is_cut_off(responses: Mapping[int, Response], pair: tuple[int, int]) -> bool:
    return not all(responses[response].ended for response in pair)
