import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from torch_rgmp import LabelGraph
from torch_rgmp.decisions import Adjustments, Constraints
from torch_rgmp.graph import Relation

NAMES, N = list("abcdefg"), np.nan
IMPLIES, EXCLUDES = ["ab", "ad", "be", "de", "ef", "fe"], ["ac", "dg"]
CONSTRAINTS = Constraints(
    LabelGraph.from_relations(
        Relation.hierarchy(map(tuple, IMPLIES[:4])),
        Relation.synonyms([("e", "f")]),
        Relation.exclusions(map(tuple, EXCLUDES)),
        label_names=NAMES,
    )
)
PROBA = arrays(np.float32, (1, 7), elements=st.floats(0, 1, width=32))


def places(pairs):
    return [(NAMES.index(u), NAMES.index(v)) for u, v in pairs]


def test_a_confirmed_label_bars_what_it_excludes_even_if_its_parent_is_rejected():
    known, proba = np.array([[1, 0, N, N, N, N, N]]), np.full((1, 7), 0.9)
    decided = Adjustments(constraints=CONSTRAINTS).decisions(np.ones((1, 7), int), proba, known)
    assert decided.tolist() == [[1, 0, 0, 1, 1, 1, 0]]


def test_confirming_two_labels_that_exclude_each_other_warns():
    known = np.array([[1, N, 1, N, N, N, N]])
    with pytest.warns(UserWarning, match="'a' is confirmed together with one that the relations"):
        CONSTRAINTS.apply(np.ones((1, 7), int), np.ones((1, 7)), known)


@given(PROBA, arrays(float, (1, 7), elements=st.sampled_from([0, 1, N, N, N])), st.booleans())
def test_only_the_user_can_break_an_exclusion(proba, known, coherent):
    adjustments = Adjustments(constraints=CONSTRAINTS, coherent=coherent)
    full = adjustments.known(sparse.csr_array(known)).toarray()
    with warnings.catch_warnings(action="ignore"):
        (decided,) = adjustments.decisions((proba > 0.3).astype(int), proba, full)
    for u, v in places(EXCLUDES):
        assert not decided[[u, v]].all() or (known[0, [u, v]] == 1).all()
    stated = ~np.isnan(known[0])
    assert (decided[stated] == known[0, stated]).all()


@given(PROBA, st.sampled_from([(), (1,), (0, 4)]))
def test_no_label_is_more_probable_than_one_that_it_implies(proba, unobserved):
    adjustments = Adjustments(unobserved, CONSTRAINTS, coherent=True)
    (result,) = once = adjustments.proba(proba)
    assert all(result[u] <= result[v] for u, v in places(IMPLIES))
    assert result[2] == proba[0, 2]
    np.testing.assert_array_equal(CONSTRAINTS.coherent(once), once)


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ([1, N, N, N, N, N, N], [1, 1, 0, 1, 1, 1, 0]),
        ([N, N, N, N, N, 0, N], [0, 0, 0.5, 0, 0, 0, 0.5]),
        ([N, N, N, N, N, N, 1], [0, 0.5, 0.5, 0, 0.5, 0.5, 1]),
    ],
)
def test_what_follows_from_a_known_label_is_certain(known, expected):
    adjustments = Adjustments(constraints=CONSTRAINTS, coherent=True)
    full = adjustments.known(sparse.csr_array([known])).toarray()
    assert adjustments.proba(np.full((1, 7), 0.5), full).tolist() == [expected]
