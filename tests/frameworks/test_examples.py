"""Each example runs without a key."""

import re

import pytest
from drivers import INSTALLED

from support.paths import ROOT
from support.programs import run_python
from support.receiver import Receiver

EXAMPLES = {
    path.stem.removeprefix("with_"): path for path in (ROOT / "examples" / "frameworks").glob("with_*.py")
}


@pytest.mark.parametrize(
    "name", sorted(n for n in EXAMPLES if n.replace("langgraph", "langchain") in INSTALLED)
)
def test_example(name):
    with Receiver() as receiver:
        done = run_python(EXAMPLES[name], env=receiver.env, timeout=300)

    assert done.stdout.splitlines()[-3:].count("It is sunny.") == 1
    assert "recovery: Recovered after 1 turn: what had failed now works." in done.stdout
    assert "agent-otel" not in done.stderr
    counts = [receiver.metric(metric, agent="forecaster") for metric in ("turns", "tool_calls", "rtd.sum")]
    assert counts == [3, 2, 1]
    assert receiver.metric("turns") == 3


@pytest.mark.skipif("langchain" not in INSTALLED, reason="the page's samples use LangChain")
def test_the_manual_s_samples(tmp_path):
    page = (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8")
    blocks = re.findall(r"(<!-- not run -->\n)?^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (tmp_path / "samples.py").write_text("\n".join(code for skipped, code in blocks if not skipped))

    assert run_python("samples.py", cwd=tmp_path, timeout=300).stderr == ""
