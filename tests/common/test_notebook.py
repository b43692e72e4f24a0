import builtins
import sys
import threading

from onnx_models import make_model, node

import layergen as lg
from layergen.common import notebook, progress


def test_a_plan_is_a_table_of_escaped_text():
    model = lg.load(make_model([node("Relu", name="<img src=x>&")], (1, 4)))
    html = lg.generate(model).plan._repr_html_()
    assert "<table>" in html
    assert "&lt;img src=x&gt;&amp;" in html
    assert "<img" not in html


def test_source_is_highlighted_and_cut_short():
    html = notebook.CSource("int a; /* <img> */\n" * (notebook.MOST_LINES + 1))._repr_html_()
    assert html.count(">int</span>") == html.count("&lt;img&gt;") == notebook.MOST_LINES
    assert "of 4,001 lines" in html


def test_slow_work_is_named_in_a_notebook(monkeypatch, capsys):
    shell = type("ZMQInteractiveShell", (), {})()
    monkeypatch.setattr(builtins, "get_ipython", lambda: shell, raising=False)
    with progress.working("Quick"):
        pass
    shown = threading.Event()
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "flush", shown.set)
    with progress.working("Compiling"):
        assert shown.wait(30)
    assert capsys.readouterr().err.startswith("Compiling... ")
