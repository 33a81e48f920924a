import pandas as pd

from tests.cli.conftest import news


def test_the_sheet_leads_with_the_forgotten_tags_and_shows_their_rows(rgmp):
    table = news(240, 1)
    changed = table.index[table["topics"].str.contains("corn")][:3]
    table.loc[changed, "topics"] = table["topics"][changed].str.replace(";grain", "")
    table.to_csv("train.csv", index=False)
    options = ["--labels", "topics", "--limit", 20, "--max-epochs", 12, "-o", "suspects.xlsx"]
    assert rgmp("audit", "train.csv", *options).status == 0
    sheet = pd.read_excel("suspects.xlsx", dtype={"id": str})
    assert list(sheet) == ["id", "text", "label", "issue", "score", "because", "tags", "accept"]
    assert len(sheet) == 20
    found = sheet.query("label == 'grain' and issue == 'missing'")[:3].sort_values("id")
    expected = table.loc[changed, ["id", "text", "topics"]]
    assert found[["id", "text", "tags"]].values.tolist() == expected.values.tolist()
    assert found["because"].str.contains("for: .*corn").all()
