"""A hint for the corridor, at the note that lost the code."""

import re

from playground import Hint

CODE = re.compile(r"The code is (?!unknown)\w+\.")


def notes_with_a_code_in_view(episode):
    """Each such note's index, and the note as it should be."""
    code = None
    for index, turn in enumerate(episode.turns):
        if turn.is_note:
            if code:
                yield index, code[0] + " The exit." * ("exit" in turn.text)
            code = CODE.search(turn.text)
        else:
            code = CODE.search(turn.result or "") or code


def lessons(episode, rng=None):
    return [Hint(index, "Keep the code.", better) for index, better in notes_with_a_code_in_view(episode)]


def lost_code(episode):
    return [hint for hint in lessons(episode) if hint.better != episode.turns[hint.turn].text]


lost_code.lessons = lessons
