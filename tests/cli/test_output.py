"""What every command's output has in common."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from tests.support import ROOT
from torch_rgmp import load


def test_an_escape_in_a_tag_is_shown_as_text(fit, rgmp, frame):
    frame.assign(topics=["\x1b[31mred;b", "c"] * 20).to_csv("a.csv", index=False)
    results = [fit(data="a.csv"), rgmp("graph", "m.safetensors")]
    results += [rgmp(name, "m.safetensors", "a.csv") for name in ("evaluate", "explain")]
    results.append(rgmp("predict", "m.safetensors", "a.csv", "--top-k", 3))
    for status, out, err in results:
        assert status == 0 and r"\x1b[31mred" in out + err and "\x1b[31m" not in out + err
    for path in ("g.graphml", "g.svg"):
        assert rgmp("graph", "m.safetensors", "-o", path).status == 0
        ElementTree.parse(path)
        assert r"\x1b[31mred" in Path(path).read_text("utf-8")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_a_model_keeps_its_mode(model, tmp_path):
    (path := tmp_path / "m").touch(0o600)
    load(model).save(path)
    assert path.stat().st_mode & 0o777 == 0o600 and os.listdir(tmp_path) == ["m"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_line():
    code = """
import sys
from torch_rgmp.cli import graph, main
graph.run = lambda *_: print("result")
sys.exit(main(["graph", "a.csv"]))
"""
    with open("/dev/full", "w") as full:
        pipes = {"stdout": full, "stderr": subprocess.PIPE}
        done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, text=True, **pipes)
    assert done.returncode == 1
    assert done.stderr == "rgmp: error: standard output: no space left on device\n"


def test_an_undefined_metric_is_null(rgmp, model, frame):
    frame[:1].to_csv("a.csv", index=False)
    out = rgmp("evaluate", model, "a.csv", "--json").out
    assert None in json.loads(out, parse_constant=pytest.fail).values()


def test_a_picture_takes_any_installed_font_that_has_the_characters(rgmp, monkeypatch):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 700))
    pen.lineTo((900, 0))
    pen.closePath()
    font, glyph = FontBuilder(1000), pen.glyph()
    font.setupGlyphOrder([".notdef", "mark"])
    font.setupCharacterMap(dict.fromkeys(map(ord, "体育新闻"), "mark"))
    font.setupGlyf({".notdef": glyph, "mark": glyph})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "mark": (1000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Some Han", "styleName": "Regular", "psName": "SomeHan"})
    font.setupOS2()
    font.setupPost()
    font.save(path := str(Path("han.ttf").resolve()))
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path])

    Path("a.csv").write_text("x,tags\n1,体育;新闻\n2,b\n", "utf-8")
    assert rgmp("graph", "a.csv", "--labels", "tags", "-o", "g.png", "-q") == (0, "", "")
