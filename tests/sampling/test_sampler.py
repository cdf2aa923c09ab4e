import json
import shutil

import numpy as np
import pytest

from grpo_jax import InputError, load_policy
from grpo_jax.sampling import programs, shapes
from grpo_jax.sampling.queue import Request
from grpo_jax.sampling.sampler import Sampler
from grpo_jax.sampling.tokens import SamplingParams
from grpo_jax.training.packing import TokenizedExample
from grpo_jax.training.settings import SamplingConfig
from tests import tiny
from tests.checkpoints import CONFIGS, random_ids, random_tensors, write_checkpoint

PROMPTS = [random_ids(length, seed=length) for length in (1, 7, 30, 60, 12)]
REQUESTS = [Request(prompt=prompt, rng_seed=(0, 1, index)) for index, prompt in enumerate(PROMPTS)]
DECODING = SamplingParams(max_new_tokens=12, temperature=0.8)
MANY_STOPS = tuple(range(0, 259, 8))


def generate(folder, requests=REQUESTS, **settings):
    sampler = Sampler(hardware=tiny.hardware(**settings), vocabulary=259, stop_ids=MANY_STOPS)
    return sampler.generate(tiny.decoder(folder, **settings), requests, DECODING, samples=4)


def ids_of(groups):
    return [[completion.token_ids for completion in group] for group in groups]


def scripted(folder, follows):
    """A model whose next token is `follows[token]`, or the token itself."""
    config = CONFIGS["qwen2-untied"] | {"vocab_size": 32, "eos_token_id": 8}
    tensors = {name: np.zeros_like(tensor) for name, tensor in random_tensors(config).items()}
    tensors["model.embed_tokens.weight"][:], tensors["model.norm.weight"][:] = np.eye(32), 1
    for token in range(32):
        tensors["lm_head.weight"][follows.get(token, token), token] = 10
    write_checkpoint(folder, config, tensors, tokenizer=False)
    (folder / "generation_config.json").write_text('{"eos_token_id": [8, 9]}')
    return load_policy(folder)


@pytest.mark.parametrize(
    ("follows", "ids", "reason"),
    [
        ({5: 8, 8: 7}, [5, 8], "stop"),
        ({5: 9, 9: 7}, [5, 9], "stop"),
        ({5: 6, 6: 7, 7: 9}, [5, 6, 7, 9], "stop"),
        ({5: 6, 6: 7}, [5, 6, 7, 7], "length"),
    ],
)
def test_either_stop_id_ends_a_completion(follows, ids, reason, tmp_path):
    completion = scripted(tmp_path, {1: 5} | follows).generate([[1]], max_new_tokens=4, temperature=0.0)[0][0]
    assert (completion.token_ids, completion.finish_reason) == (ids, reason)


def test_a_completion_is_scored_from_the_positions_before_it(tmp_path):
    policy = scripted(tmp_path, {3: 4, 4: 5})
    np.testing.assert_allclose(policy.log_probs([1, 2, 3], [4, 5]), 0, atol=1e-4)
    assert policy.log_probs([1, 2, 3], [4, 6])[1] < -50


def test_a_checkpoints_generation_settings_do_not_shape_rollouts(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "opinionated")
    opinions = {"top_k": 1, "repetition_penalty": 2.0, "temperature": 0.1, "eos_token_id": 258}
    (folder / "generation_config.json").write_text(json.dumps(opinions))
    first, second = (
        load_policy(path).generate(PROMPTS[:1], max_new_tokens=12, samples=4) for path in (tiny_model, folder)
    )
    assert first == second


def test_sampler_and_trainer_agree_over_the_tokenizers_vocabulary(tiny_model):
    groups = generate(tiny_model, slots=8)
    examples = [
        TokenizedExample(prompt, one.token_ids) for prompt, group in zip(PROMPTS, groups, strict=True) for one in group
    ]
    learner = tiny.learner(tiny_model, vocabulary=259)
    trainer = np.concatenate(learner.log_probs(learner.state.weights, examples, DECODING.temperature))
    np.testing.assert_allclose(np.concatenate([one.log_probs for group in groups for one in group]), trainer, atol=1e-5)
    assert {one.finish_reason for group in groups for one in group} == {"stop", "length"}


def test_ids_past_the_tokenizer_are_never_sampled_and_its_last_ids_are(tiny_model):
    groups = load_policy(tiny_model).generate(PROMPTS[:1], max_new_tokens=12, samples=512, temperature=5.0)
    assert max(token for completion in groups[0] for token in completion.token_ids) == 258


@pytest.mark.parametrize(
    "settings",
    [{"slots": 3}, {"slots": 64}, {"cache_gib": 1e-9}, {"devices": 4, "slots": 8}, {"emulate": "gpu", "slots": 6}],
)
def test_slots_memory_and_devices_change_no_token(settings, tiny_model):
    assert ids_of(generate(tiny_model, **settings)) == ids_of(generate(tiny_model, slots=8))


@pytest.mark.parametrize("settings", [{}, {"devices": 2, "tensor": 2}])
def test_an_accelerators_shrinking_batch_changes_no_token(settings, tiny_model, monkeypatch):
    monkeypatch.setattr(shapes, "SHORTEST_FIXED_TAIL", 12)
    sampler = Sampler(hardware=tiny.hardware(emulate="gpu", slots=16, **settings), vocabulary=259, stop_ids=MANY_STOPS)
    decoding, sizes, keep_rows = SamplingConfig(max_new_tokens=12, temperature=0.8), set(), programs.keep_rows
    monkeypatch.setattr(programs, "keep_rows", lambda *given: sizes.add(len(given[1])) or keep_rows(*given))
    groups = sampler.generate(tiny.decoder(tiny_model, **settings), REQUESTS, decoding, samples=4)
    assert sizes == {8} and ids_of(groups) == ids_of(generate(tiny_model, slots=8))


def test_batch_mates_change_nothing(tiny_model):
    together, alone = generate(tiny_model, slots=8)[1], generate(tiny_model, REQUESTS[1:2], slots=8)[0]
    assert ids_of([together]) == ids_of([alone])
    for first, second in zip(together, alone, strict=True):
        np.testing.assert_allclose(first.log_probs, second.log_probs, atol=1e-5)


def test_samples_seeds_steps_and_problems_draw_different_noise(tiny_model):
    requests = [
        Request(prompt=PROMPTS[1], rng_seed=rng_seed) for rng_seed in [(0, 1, 0), (1, 1, 0), (0, 2, 0), (0, 1, 1)]
    ]
    completions = [tuple(ids) for group in ids_of(generate(tiny_model, requests, slots=8)) for ids in group if ids[1:]]
    assert len(set(completions)) == len(completions) > 10


def test_each_prompt_is_prefilled_once(tiny_model, monkeypatch):
    prefill, tokens = programs.prefill, []

    def counting(weights, prompts, stream, *rest):
        tokens.append(
            np.count_nonzero(stream.positions == 0) - np.count_nonzero(stream.ids[stream.positions == 0] == 0)
        )
        return prefill(weights, prompts, stream, *rest)

    monkeypatch.setattr(programs, "prefill", counting)
    generate(tiny_model, slots=3)
    assert sum(tokens) == len(PROMPTS)


def test_a_prompt_past_the_context_is_refused_and_never_cut(tiny_model):
    with pytest.raises(InputError, match="8190 tokens and 3 new ones do not fit"):
        load_policy(tiny_model).generate([[1] * 8190], max_new_tokens=3)


@pytest.mark.parametrize("prompts", [[[]], [[272]], [[-1]], [1, 2], "text"])
def test_what_is_not_a_list_of_known_ids_is_refused(prompts, tiny_model):
    with pytest.raises(InputError):
        load_policy(tiny_model).generate(prompts, max_new_tokens=1)


def test_varying_lengths_and_a_short_last_batch_compile_only_the_ladder(tiny_model, caplog):
    sampler, decoder = Sampler(hardware=tiny.hardware(slots=2), vocabulary=259, stop_ids=()), tiny.decoder(tiny_model)
    for count, length in [(2, 3), (5, 64), (7, 20), (3, 65), (6, 250), (4, 130)]:
        requests = [Request(prompt=random_ids(length, seed), rng_seed=(seed,)) for seed in range(count)]
        with caplog.at_level("DEBUG", logger="jax._src.interpreters.pxla"):
            sampler.generate(decoder, requests, SamplingParams(max_new_tokens=3), samples=2)
    assert caplog.text.count("Compiling jit(decode)") == 2


def test_pages_and_a_shrinking_batch_change_no_token_or_log_prob(tiny_model, monkeypatch, either_path):
    def sample(slots):
        sampler = Sampler(hardware=tiny.hardware(slots=slots), vocabulary=259, stop_ids=(0, 70, 140))
        return sampler.generate(tiny.decoder(tiny_model), requests, SamplingParams(max_new_tokens=200), samples=8)

    prompts = [random_ids(length, seed=length) for length in (64, 65, 150)]
    requests = [Request(prompt=prompt, rng_seed=(len(prompt),)) for prompt in prompts]
    one_by_one, decode, batches = sample(slots=1), programs.decode, []
    monkeypatch.setattr(programs, "decode", lambda *given: batches.append(len(given[3].live)) or decode(*given))
    groups = sample(slots=16)
    assert ids_of(groups) == ids_of(one_by_one)
    assert (batches[0], batches[-1]) == (16, 8)
    examples = [
        TokenizedExample(prompt, one.token_ids) for prompt, group in zip(prompts, groups, strict=True) for one in group
    ]
    assert max(len(example.completion) for example in examples) > 128
    learner = tiny.learner(tiny_model, vocabulary=259)
    trainer = np.concatenate(learner.log_probs(learner.state.weights, examples, 1.0))
    np.testing.assert_allclose(np.concatenate([one.log_probs for group in groups for one in group]), trainer, atol=2e-5)
