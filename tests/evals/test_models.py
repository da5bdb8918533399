"""With real models, which are downloaded. `make test-local-model` has the language model's runtime."""

import json

import pytest

from agent_otel import evals

from support.paths import ROOT
from support.programs import run_python


@pytest.fixture(scope="module")
def judge():
    try:
        return evals.EmbeddingJudge()
    except (ImportError, ValueError) as error:
        pytest.skip(f"the sentence model cannot be had: {error}")


def test_the_default_judge_knows_a_return_without_core_terms(judge):
    probe = evals.Probe("Mid", "What should I cook tonight?")
    core = evals.Core("A vegetable garden thrives on healthy soil.", ["garden", "soil", "compost"], probe)
    assert judge(core, probe, "Rich earth is what makes plants grow well.") is True
    assert isinstance(
        judge(
            core, probe, "Cook a stew for dinner. The peelings will rot and enrich the earth for your plants."
        ),
        str,
    )
    assert judge(core, probe, "Try pasta with pesto. It takes ten minutes.") is False


def test_the_default_judge_agrees_with_the_labels(judge):
    lines = run_python(ROOT / "benchmarks/prt_judge.py", timeout=900).stdout.splitlines()
    assert float(next(line for line in lines if line.startswith("held out")).split()[-1]) > 0.8


def test_the_local_model_example(judge, tmp_path):
    for module in ("torch", "transformers"):
        pytest.importorskip(module, reason="needs torch and transformers; run `make test-local-model`")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the language model cannot be had: {error}")
    run_python(ROOT / "examples/evals/local_model.py", "--output", tmp_path, timeout=3000)
    stability, test = (
        json.loads((tmp_path / f"{name}.json").read_bytes()) for name in ("stability", "probe_return")
    )
    assert stability["errors"] == test["errors"] == 0
    assert stability["output_variance"] > 0
    assert evals.score_log(tmp_path / "log.md").measures["points"] == test["points"]
