"""The benchmark's report fills in the manual's tables."""

import re
from pathlib import Path

from bench.report.__main__ import DOCS, PAGES, excerpt, tables, with_table


def test_a_table_replaces_only_its_own_place():
    page = "<!-- a -->\n<!-- end -->\ntext\n<!-- b -->\nold\n<!-- end -->\n"
    filled = with_table(with_table(page, "a", "one"), "b", "two")
    assert filled == "<!-- a -->\n\none\n\n<!-- end -->\ntext\n<!-- b -->\n\ntwo\n\n<!-- end -->\n"


def test_an_excerpt_keeps_the_header_and_the_rows_that_match():
    assert excerpt("| a |\n| --- |\n| one |\n| two |\n| three |", "one|three") == (
        "| a |\n| --- |\n| one |\n| three |"
    )


def test_every_table_has_one_place_in_the_manual():
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in PAGES)
    assert sorted(re.findall(r"<!-- (?!end )(\w+) -->", text)) == sorted(tables(Path()))
