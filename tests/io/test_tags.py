import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from torch_rgmp.io import ReadError, parse_tags, read

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "cell",
    [
        *("a;b", "a, b", "a|b", " a | b |", "a\nb", "a;b;a"),
        *("['a', 'b']", '["a","b"]', "['a' 'b']", "('a', 'b')", "[a, b]", "{a,b}"),
        ["a", "b"],
        np.array(["a", "b"]),
    ],
)
def test_ways_of_writing_two_tags(cell):
    assert parse_tags([cell, "", None, np.nan, "[]"]) == [["a", "b"], [], [], [], []]


def test_tags_stay_text(write):
    data = read(write("t.csv", "x,tags\n1,NA\n2,null;007\n3,\n4,7\n"), "tags")
    assert data.label_names == ["007", "7", "NA", "null"]
    assert_array_equal(data.y, [[0, 0, 1, 0], [1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]])


def test_a_lone_yes_or_no_column_is_one_label(write):
    path = write("t.csv", "x,spam\n1,1\n2,0\n")
    assert read(path, "spam").label_names == ["spam"]
    assert read(path, "spam", tag_separator="").label_names == ["0", "1"]


def test_known_tags_may_be_named_as_their_column_or_as_0_and_1(write):
    path = write("t.csv", "x,news,ids\n1,news|sport,0\n2,sport,1\n")
    assert read(path, "news", label_names=["news", "sport"]).y.tolist() == [[1, 1], [0, 1]]
    assert read(path, "ids", label_names=["0", "1", "2"]).y.tolist() == [[1, 0, 0], [0, 1, 0]]


def test_two_possible_separators(write):
    path = write("t.csv", 'x,tags\n1,"rock, pop|jazz"\n')
    with pytest.raises(ReadError, match=r"column 'tags'.*tag_separator="):
        read(path, "tags")
    assert read(path, "tags", tag_separator="|").label_names == ["jazz", "rock, pop"]
    assert read(path, "tags", tag_separator="|,").label_names == ["jazz", "pop", "rock"]


def test_known_names_settle_the_separator_and_the_spelling():
    tags = parse_tags(["Rock, Pop|JAZZ", "rock, pop", "new"], label_names=["jazz", "rock, pop"])
    assert tags == [["rock, pop", "jazz"], ["rock, pop"], ["new"]]


def test_vectors_are_not_taken_for_tags(write):
    with pytest.raises(ReadError, match="vectors of 0 and 1"):
        read(write("t.jsonl", '{"x": 1, "y": [0, 1, 0]}\n'), "y")


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(st.text("ab'\"\\,;|[]/é😀", min_size=1), unique=True),
    st.sampled_from([repr, json.dumps]),
)
def test_written_lists_round_trip(tags, spell):
    assert parse_tags([spell(tags)]) == [tags]


SUBJECTS = [f"subject {n}|subject {n + 1}" for n in range(1000)]


@pytest.mark.parametrize(
    "names",
    [
        [f"Surname {n}, Forename" for n in range(30)],
        ["subject 1, subject 2"],
        ["subject 1/subject 2"],
    ],
)
def test_a_large_vocabulary_may_have_odd_names(names):
    assert parse_tags(SUBJECTS + names)[1000:] == [[name] for name in names]


@pytest.mark.parametrize(
    "cells",
    [
        [f"subject {n}, subject 9" for n in range(3)],
        [f"subject {n}/subject 9" for n in range(3)],
        [f"other {n}, further {n}" for n in range(100)],
    ],
)
def test_a_large_vocabulary_with_a_second_separator_is_refused(cells):
    with pytest.raises(ValueError, match="set separator="):
        parse_tags(SUBJECTS + cells)
