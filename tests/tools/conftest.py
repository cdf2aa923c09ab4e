import json

import pytest
from tokenizers import Tokenizer

from tests.checkpoints import CONFIGS, random_tensors, write_checkpoint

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


@pytest.fixture(scope="session")
def caller(tmp_path_factory):
    """A random model that writes hardly anything but WORDS and its stop token, with odds that depend on the context."""
    config = CONFIGS["qwen2-untied"]
    tensors = random_tensors(config)
    tensors["model.embed_tokens.weight"][:, 0], tensors["model.norm.weight"][0] = 8, 1
    tensors["lm_head.weight"] *= 0.2
    tensors["lm_head.weight"][258:263, 0] = [3.15, 3.05, 3.05, 2.6, 2.8]
    folder = write_checkpoint(tmp_path_factory.mktemp("caller"), config, tensors)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(WORDS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": TEMPLATE}))
    return folder
