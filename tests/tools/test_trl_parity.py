"""On fixed conversations, a step has TRL's tokens, masks, loss and gradient."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from grpo_jax import Trainer
from grpo_jax.sampling.queue import Completion
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.training.learner import Learner
from tests import tiny
from tests.tool_tasks import MAX_NEW_TOKENS, TASKS, write_model


def trls_advantage(rewards):
    return (rewards - rewards.mean(1, keepdims=True)) / (rewards.std(1, ddof=1, keepdims=True) + 1e-4)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("template", ["qwen2.5", "smollm3"])
def test_a_step_is_trls(template, task, real_data, golden, tmp_path, monkeypatch):
    tokenizer_folder = real_data / "qwen2.5" / "tokenizer"
    if template == "smollm3":
        files = ["tokenizer*", "chat_template*", "special*"]
        tokenizer_folder = Path(snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=files))
    arguments, reward, row, replies = TASKS[task]
    settings = {"algo.aggregation": "token_mean", "algo.kl_coef": 0, "algo.group_size": len(replies)}
    settings |= {"train.prompts_per_step": 1, "sampling.max_new_tokens": MAX_NEW_TOKENS}
    settings |= {"hardware.devices": 1, "hardware.dtype": "float32"}
    model = write_model(tmp_path, tokenizer_folder)
    trainer = Trainer(model, [row], rewards=reward, advantage=trls_advantage, settings=settings, **arguments)
    tokenizer, seen, differentiate = trainer._trainer.model.tokenizer, {}, Learner.gradient

    def play(sampler, decoder, requests, decoding, samples):
        for sample, texts in enumerate(replies):
            ids, sampled = [], []
            for text in texts:
                reply = [*tokenizer._encode(text), tokenizer.stop_ids[0]]
                answer = requests[0].respond(sample, ids + reply).result()
                ids, sampled = [*ids, *reply, *answer], sampled + [True] * len(reply) + [False] * len(answer)
            own = {"log_probs": [0.0] * len(ids), "finish_reason": "stop", "entropy": 1.0}
            yield [(0, sample, Completion(token_ids=ids, sampled=sampled, **own))]

    def watched(learner, batch, *rest):
        gradient = differentiate(learner, batch, *rest)
        seen.update(batch=batch, loss=gradient.loss, gradient=tiny.arrays(gradient.value))
        return gradient

    monkeypatch.setattr(Sampler, "stream", play)
    monkeypatch.setattr(Learner, "gradient", watched)
    list(trainer.steps())

    expected, batch = golden("trl_tools")[f"{template} {task}"], seen["batch"]
    assert zlib.crc32(str(batch.examples[0].prompt).encode()) == expected["prompt_checksum"]
    assert [example.completion for example in batch.examples] == expected["completions"]
    assert [(weights > 0).tolist() for weights in batch.weights] == expected["masks"]
    assert seen["loss"] == pytest.approx(expected["loss"], abs=1e-6)

    def ours(name):
        _, _, layer, rest = (name + "..").split(".", 3)
        if name.startswith("model.layers."):
            return seen["gradient"][f"layers.{rest.removesuffix('..')}"][int(layer)]
        return seen["gradient"][name.removeprefix("model.")]

    for name, norm in expected["gradient_norms"].items():
        assert np.linalg.norm(ours(name).astype(float)) == pytest.approx(norm, rel=1e-4), name
    for name, values in expected["gradients"].items():
        np.testing.assert_allclose(ours(name), values, atol=1e-6, err_msg=name)
