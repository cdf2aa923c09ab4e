"""Tasks in TRL's interface, and models for them. TRL's side of the comparison uses them too, so there is no JAX."""

import json
import shutil

from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

MAX_NEW_TOKENS = 200


def multiply(a: int, b: int) -> int:
    """Multiplies two whole numbers.

    Args:
        a: The first.
        b: The second.
    """
    if b == 0:
        raise ValueError("b must not be 0")
    return a * b


class Counter:
    def reset(self, target, **_):
        self.count, self.target = 0, target
        return f" The target is {target}."

    async def add(self, step: int) -> int:
        """Adds to the counter.

        Args:
            step: How much to add.
        """
        self.count += step
        return self.count

    def get_reward(self) -> float:
        return float(self.count == self.target)


def says_the_product(completions, product, **_):
    return [
        (str(wanted) in chat[-1]["content"]) + 0.25 * sum(len(one.get("tool_calls", [])) for one in chat)
        for chat, wanted in zip(completions, product, strict=True)
    ]


def closeness(environments, **_):
    return [-0.1 * abs(one.count - one.target) for one in environments]


def call(name, **arguments):
    listed = ", ".join(f'"{key}": {value}' for key, value in arguments.items())
    return f'<tool_call>\n{{"name": "{name}", "arguments": {{{listed}}}}}\n</tool_call>'


# The trainer's arguments, a row, and the replies of each rollout in turn.
TASKS = {
    "tool": (
        {"tools": [multiply]},
        says_the_product,
        {"prompt": [{"role": "user", "content": "What is 12 times 34?"}], "product": 408},
        [
            [call("multiply", a=12, b=34), "It is 408."],
            ["About 400."],
            [f"Let me see.\n{call('multiply', a=12, b=0)}\n{call('divide')}", call("multiply", a=34, b=12), "408"],
        ],
    ),
    "environment": (
        {"environment_factory": Counter},
        closeness,
        {"prompt": [{"role": "user", "content": "Count up."}], "target": 5},
        [[call("add", step=2), call("add", step=3), "Done."], [call("add", step=7), "Oh."], ["No."]],
    ),
}


def write_model(folder, tokenizer_folder):
    """A tiny random model with a real model's tokenizer and chat template."""
    size = len(AutoTokenizer.from_pretrained(tokenizer_folder))  # TRL's softmax would count any rows past these.
    config = {"vocab_size": size, "architectures": ["LlamaForCausalLM"], "eos_token_id": None}
    config |= {"model_type": "llama"}  # For a qwen2, transformers would make a Qwen tokenizer of any.
    write_checkpoint(folder, CONFIGS["qwen2-tied"] | config, tokenizer=False)
    for path in tokenizer_folder.iterdir():
        if path.name.startswith(("tokenizer", "chat_template", "vocab", "merges", "special_tokens")):
            shutil.copy(path, folder)
    return folder


TEMPLATE = (
    "{% if tools %}{{ tools | map(attribute='function.name') | join(',') }} <tool_call>{}</tool_call>{% endif %}"
    "{% for one in messages %}<|im_start|>{{ one.role[0] }}{{ one.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>a{% endif %}"
)
WORDS = [
    '<tool_call>{"name": "look", "arguments": {"key": 1}}</tool_call>',
    '<tool_call>{"name": "look", "arguments": {"key": 2}}</tool_call>',
    '<tool_call>{"name": "look", "argu</tool_call>',
    "seven",
]


def write_caller(folder):
    """A random model that writes hardly anything but WORDS and its stop token, with odds that depend on the context."""
    config = CONFIGS["qwen2-untied"]
    tensors = random_tensors(config)
    tensors["model.embed_tokens.weight"][:, 0], tensors["model.norm.weight"][0] = 8, 1
    tensors["lm_head.weight"] *= 0.2
    tensors["lm_head.weight"][258:263, 0] = [3.15, 3.05, 3.05, 2.6, 2.8]
    write_checkpoint(folder, config, tensors)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(WORDS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": TEMPLATE}))
    return folder
