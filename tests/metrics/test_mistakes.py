from numpy import nan

from torch_rgmp.metrics import confused_labels, worst_rows

TRUE = [[1, 1, 0], [1, 0, 0], [1, 0, nan], [1, 0, 0], [0, 0, 0]]
GIVEN = [[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1], [0, 0, 0]]


def test_the_worst_rows_come_first_and_a_missing_label_is_no_mistake():
    table = worst_rows(TRUE, GIVEN, label_names=["a", "b", "c"])
    assert table.index.tolist() == [3, 1, 0]
    assert table.loc[0].tolist() == [2 / 3, ["b"], [], ["a"]]
    assert table.loc[3].tolist() == [0, ["a"], ["b", "c"], []]


def test_the_commonest_confusion_comes_first():
    table = confused_labels(TRUE, GIVEN, label_names=["a", "b", "c"])
    assert table.values.tolist() == [["a", "b", 2, 0.5], ["a", "c", 1, 0.25]]


def test_no_mistakes():
    assert worst_rows(GIVEN, GIVEN).empty and confused_labels(GIVEN, GIVEN).empty
