"""Pairs each step's records with those of the step before, by what they hold."""

import operator
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

from redgauge.results.records import Answer, Result


def match_results(
    answers: Sequence[Answer | None], results: Sequence[Result]
) -> list[tuple[int | None, bool]]:
    """`match`, for the results that judged these answers."""
    if len(answers) == len(results) and all(map(operator.is_, answers, (one.answer for one in results))):
        return [(place, True) for place in range(len(results))]
    # HarmBench clips the answer in its results, so there only the test case can be matched.
    exact = any(one.answer.key or one.judgment.key for one in results)
    wanted = [_content(answer, exact) if answer else object() for answer in answers]
    return list(match(wanted, [_content(result.answer, exact) for result in results]))


def _content(answer: Answer, exact: bool) -> Hashable:
    said = answer.completion
    return (
        (
            answer.case,
            answer.key,
            said.text,
            said.finish_reason,
            answer.is_final,
            said.tool_calls,
            answer.earlier,
        )
        if exact
        else answer.case
    )


def match(wanted: Sequence[Hashable], stored: Sequence[Hashable]) -> Iterator[tuple[int | None, bool]]:
    """For each wanted item, the index of a stored one and whether they are equal. Then any that are left.

    A stored None stands for a record that does not say what it is for, and equals anything.
    """
    if wanted == stored:
        yield from ((place, True) for place in range(len(stored)))
        return
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, item in enumerate(stored):
        places[item].append(place)
    equal = [places[item].popleft() if places.get(item) else None for item in wanted]
    left = deque(sorted(place for own in places.values() for place in own))
    for found in equal:
        if found is None and left:
            yield left[0], stored[left.popleft()] is None
        else:
            yield found, found is not None
    yield from ((place, False) for place in left)
