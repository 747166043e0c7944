"""Reads the text of a study, and cuts its first tokens."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

# A cut through a word changes the tokens near it, so the cut lies this many tokens past the last one used.
_SPARE_TOKENS = 64


def language_reference() -> TextIO:
    """Opens a text that every Python has: the Python Software Foundation's language reference."""
    from pydoc_data.topics import topics

    file = io.StringIO("\n".join(dict.fromkeys(topics.values())))
    file.name = "Python's language reference"
    return file


class Text:
    """An open file or pipe, which is read only as far as is needed. Making one checks its start."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._read, self.name = file, "", Path(file.name).name
        characters = 2**14
        while len(self._first(characters)) == characters and self._read.isspace():
            characters *= 2
        if not self._read.strip():
            raise ValueError(f"{file.name} has no text")

    def first_tokens(self, tokenize: Callable[[str], list[int]], limit: int) -> tuple[list[int], bool]:
        """Gives up to `limit` tokens, and says whether there are more."""
        characters = 8 * (limit + _SPARE_TOKENS)
        while True:
            ids = tokenize(start := self._first(characters))
            if len(ids) >= limit + _SPARE_TOKENS or len(start) < characters:
                return ids[:limit], len(ids) > limit
            characters *= 2

    def _first(self, characters: int) -> str:
        problem = (
            f"{self._file.name} is not UTF-8 text: it may be binary, UTF-16 or Latin-1; save it as UTF-8"
        )
        try:
            # A read allocates all that it is asked for, and --max-tokens may be far more than the text has.
            while len(self._read) < characters and (piece := self._file.read(max(len(self._read), 2**14))):
                self._read += piece
        except UnicodeDecodeError:
            raise ValueError(problem) from None
        if "\0" in self._read:
            raise ValueError(problem)
        return self._read[:characters]
