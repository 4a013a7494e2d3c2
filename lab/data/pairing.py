"""Which pairs of a prompt's responses people are asked about, and in what order."""

from collections.abc import Iterable, Mapping

from lab.types import Response

MOST_RANKED = 8


def pairs_in_turn(
    responses: Mapping[int, Response], voted: Iterable[tuple[int, int]] = ()
) -> list[tuple[int, int]]:
    """Ids, the lower first. Pairs of whole answers lead, and any that was `voted` on is among them."""
    distinct: dict[str, int] = {}
    for response in responses.values():
        if response.source != "edit":  # An edit is its author's vote.
            distinct.setdefault(response.text.strip(), response.id)
    ids = list(distinct.values())
    index = {response: at for at, response in enumerate(ids)}

    def turn(pair: tuple[int, int]) -> tuple[bool, int, int, int]:
        # Of four responses: 0-1 and 2-3 show each once, then 1-2 links them all, then the rest.
        first, gap = index[pair[0]], index[pair[1]] - index[pair[0]]
        return is_cut_off(responses, pair), gap, first // gap % 2, first

    # A response meets only its neighbours, or a prompt with hundreds would swamp the queue.
    near = {(one, other) for at, one in enumerate(ids) for other in ids[at + 1 : at + MOST_RANKED]}
    return sorted(near | {pair for pair in voted if index.keys() >= {*pair}}, key=turn)


def is_cut_off(responses: Mapping[int, Response], pair: tuple[int, int]) -> bool:
    return not all(responses[response].ended for response in pair)
