import os
import subprocess
import sys
from pathlib import Path

import pytest

import torch_rgmp
from torch_rgmp import metrics
from torch_rgmp._utils.messages import argument, option, spelled_as
from torch_rgmp.cli import _arguments, graph

ENV = os.environ | {"PYTHONPATH": str(Path(torch_rgmp.__file__).parents[1])}


def test_help_and_usage_errors_import_nothing_heavy():
    code = """
import sys
from torch_rgmp.cli import main
for command in ([], ["fit"], ["predict"], ["evaluate"], ["explain"], ["graph"], ["compare"]):
    assert main([*command, "--help"]) == 0
assert main(["fit", "a.csv", "-o", "no/such/folder/m"]) == 1
assert not {"torch", "pandas", "sklearn", "numpy"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: rgmp") == 7


def test_the_listed_metrics_are_the_librarys():
    assert _arguments.METRICS == metrics.METRICS


@pytest.mark.parametrize(
    "args", [[], ["tag"], ["fit", "a.csv"], ["predict", "m", "a.csv", "--top-k", "0"]]
)
def test_wrong_usage_is_one_line(rgmp, args):
    result = rgmp(*args)
    assert result.status == 2 and result.err == result.error + "\n"


def test_the_library_names_an_argument_as_its_caller_does():
    def spelled():
        settings = [option("decimal"), option("decimal", ","), option("quoting", False)]
        return [*settings, argument("decimal"), option("hidden", 3)]

    with spelled_as({"decimal": "--decimal", "quoting": "--no-quoting"}):
        assert spelled() == ["--decimal", "--decimal ','", "--no-quoting", "--decimal", "hidden=3"]
    assert spelled() == ["decimal=", "decimal=','", "quoting=False", "decimal", "hidden=3"]


def test_a_users_words_are_not_taken_for_arguments(rgmp):
    assert "error: header_row must be.csv: no such" in rgmp("graph", "header_row must be.csv").error


def test_a_reader_warning_is_one_line_with_flags(rgmp):
    Path("a.csv").write_text("March\nx,tags\n1,a;b\n2,b\n3,c\n")
    result = rgmp("graph", "a.csv", "--labels", "tags", "--quiet")
    assert result.status == 0
    assert result.err == (
        "rgmp: warning: a.csv, line 2: taken as the header, below the title 'March'; "
        "set --header-row if it is not\n"
    )


def test_a_traceback_comes_on_request_and_for_a_bug(rgmp, monkeypatch):
    with pytest.raises(ValueError, match="no such file"):
        rgmp("graph", "absent.csv", "--traceback")
    monkeypatch.setattr(graph, "run", lambda *_: {}["bug"])
    with pytest.raises(KeyError):
        rgmp("graph", "absent.csv")


def test_an_ascii_locale_and_a_closed_pipe(model, folder, tmp_path):
    header, *rows = (folder / "test.csv").read_text("utf-8").splitlines(keepends=True)
    (tmp_path / "long.csv").write_text(header + "".join(rows) * 500, "utf-8")
    code = f"""
import sys
from torch_rgmp.cli import main
assert main(["graph", {str(model)!r}, "-q"]) == 0
sys.exit(main(["predict", {str(model)!r}, "long.csv", "--probabilities"]))
"""
    env = ENV | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=env, **pipes) as process:
        seen = b""
        while (line := process.stdout.readline()) and not line.startswith(b"id,"):
            seen += line
        process.stdout.close()
        errors = process.stderr.read()
    assert (process.returncode, errors) == (141, b"")
    assert rb"caf\xe9" in seen and "café".encode() in line


def test_under_torchrun_one_process_speaks(folder, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    args = ["fit", folder / "small.csv", "--labels", "topics", "-o", "m", "--device", "cpu"]
    quick = ["--model", "paper", "--channels", "8", "--max-epochs", "1"]
    done = subprocess.run(
        [*launch, "--local-addr=127.0.0.1", "-m", "torch_rgmp.cli", *args, *quick],
        cwd=tmp_path,
        env=ENV,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("45 rows") == done.stderr.count("wrote m") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    assert len(torch_rgmp.load(tmp_path / "m").history_) == 1
