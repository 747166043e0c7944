"""The text of `ropekit attention` is read only as far as its tokens are needed."""

import pytest

from ropekit.cli.text import Text


def word_lengths(text):
    return [len(word) for word in text.split()]


def test_a_long_text_is_read_only_as_far_as_needed(tmp_path):
    (path := tmp_path / "long.txt").write_text(("x" * 99 + " ") * 10**4)
    with path.open() as file:
        assert Text(file).first_tokens(word_lengths, 200) == ([99] * 200, True)
        assert file.buffer.tell() < 10**5


@pytest.mark.parametrize("limit", [2, 10**15])
def test_a_short_text_is_read_to_its_end(tmp_path, limit):
    (path := tmp_path / "short.txt").write_text(" " * 10**5 + "a bb")
    with path.open() as file:
        assert Text(file).first_tokens(word_lengths, limit) == ([1, 2], False)
