"""The Probe-Return Test and the stability measure on a real model, on one core of this machine.

    make local-model

It downloads SmolLM2-135M-Instruct and a sentence model from Hugging Face, about 360 MB together.
"""

import argparse
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import agent_otel
from agent_otel import evals
from agent_otel.embeddings import SentenceModel

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_REPLY_TOKENS = 32
QUESTIONS = [
    "How do I boil an egg?",
    "What is the capital of Australia?",
    "Can you explain why the sky is blue?",
]


@cache
def load():
    torch.set_num_threads(1)
    return AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32
    )


class Chat:
    """Decodes greedily, and keeps the attention cache so that each turn reads only what is new."""

    def __init__(self) -> None:
        self.tokens, self.cache = torch.zeros((1, 0), dtype=torch.long), DynamicCache()

    @agent_otel.turn(agent="smollm2")
    def __call__(self, message: str) -> str:
        tokenizer, model = load()
        chat = [{"role": "user", "content": message}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        if self.tokens.numel():  # the system prompt is there already, and the last reply may have been cut
            ended = self.tokens[0, -1] == tokenizer.eos_token_id
            text = f"{'' if ended else tokenizer.eos_token}\n{text[text.index('<|im_start|>user') :]}"
        prompt = torch.cat([self.tokens, tokenizer(text, return_tensors="pt").input_ids], dim=1)
        self.tokens = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            cache=self.cache,
            max_new_tokens=MAX_REPLY_TOKENS,
            do_sample=False,
        )
        return tokenizer.decode(self.tokens[0, prompt.shape[1] :], skip_special_tokens=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repetitions", type=int, default=1)
    parser.add_argument("--output", type=Path, help="a folder for the log and the transcripts")
    arguments = parser.parse_args()
    load()
    embedder, repetitions = SentenceModel(), arguments.repetitions
    garden, bicycle = evals.load_spec(Path(__file__).with_name("probe_return.toml")).cores
    cores = [replace(garden, probes=garden.probes[1:5]), bicycle]  # 1 Near, 2 Mid and 1 Far
    judge = evals.EmbeddingJudge(embedder)
    test = evals.ProbeReturn(cores, "minimal", orders=2, repetitions=repetitions, judge=judge)
    stability = evals.Stability(QUESTIONS, embedder=embedder, repetitions=repetitions)
    for evaluation in (stability, test):
        result = evals.run(evaluation, Chat, progress=True, timeout=600)
        print(result, end="\n\n", flush=True)
        if arguments.output:
            arguments.output.mkdir(parents=True, exist_ok=True)
            result.save(arguments.output / f"{result.evaluation}.json", content=True)
            if evaluation is test:
                result.save(arguments.output / "log.md")


if __name__ == "__main__":
    main()
