"""Write a model of random weights for a config.json: python random_model.py CONFIG_FOLDER NEW_FOLDER"""

import json
import shutil
import sys
from pathlib import Path

from ml_dtypes import bfloat16
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from grpo_jax.models.source import DESCRIPTION_FILES, ModelFiles
from grpo_jax.models.tokenizer import has_tokenizer
from tests.checkpoints import TEMPLATE, random_tensors, write_checkpoint

PAD, START, STOP = "<|endoftext|>", "<|im_start|>", "<|im_end|>"


def write_tokenizer(folder: Path, size: int) -> dict[str, int | None]:
    """Bytes, filled up to `size` ids: we compute no logits past a tokenizer's end, and the other sides would."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = alphabet + [f"w{index}" for index in range(len(alphabet), size - 3)]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens([PAD, START, STOP])
    if tokenizer.get_vocab_size() > size:
        sys.exit(f"vocab_size must be at least {tokenizer.get_vocab_size()}, unless the folder has a tokenizer.")
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": STOP, "pad_token": PAD}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": TEMPLATE}))
    ids = {"eos_token_id": tokenizer.token_to_id(STOP), "pad_token_id": tokenizer.token_to_id(PAD)}
    return ids | {"bos_token_id": None}


def main(source: ModelFiles, folder: Path) -> None:
    folder.mkdir()
    config = {"tie_word_embeddings": False} | source.config
    if has_tokenizer(source):
        for name in DESCRIPTION_FILES:
            if (source.folder / name).is_file():
                shutil.copyfile(source.folder / name, folder / name)
    else:
        config |= write_tokenizer(folder, source.architecture.vocab_size)
    # As published weights are.
    tensors = {name: tensor.astype(bfloat16) for name, tensor in random_tensors(config).items()}
    write_checkpoint(folder, config, tensors, tokenizer=False)


if __name__ == "__main__":
    main(ModelFiles(sys.argv[1]), Path(sys.argv[2]))
