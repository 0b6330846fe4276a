"""Real chat templates and vocabularies, read from installed packages, on tiny random models."""

import functools
import json
import re
from importlib.metadata import distribution

import torch
import transformers as tf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers.convert_slow_tokenizer import TikTokenConverter

from tests.support import tiny

QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Both vocabularies list their tokens by frequency, and the rare ones only take time to convert.
_TOKENS = 30_000
_CONTROL = r"<\|[\w/]+\|?>|<\w+\|>|</?think>|<(?:start|end)_of_\w+>|<image>|\[/?[A-Z_]{3,}]|<\uff5c\w+\uff5c>"


def template(name):
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text()


@functools.cache
def _converted(vocabulary, folder):
    if vocabulary == "qwen":
        lines = distribution("qwen-agent").locate_file("qwen_agent/utils/qwen.tiktoken").read_text().splitlines()
        split = QWEN_SPLIT
    else:
        data = distribution("mistral-common").locate_file("mistral_common/data/tekken_240911.json").read_bytes()
        tekken = json.loads(data)
        lines, split = [f"{one['token_bytes']} {one['rank']}" for one in tekken["vocab"]], tekken["config"]["pattern"]
    (path := folder / f"{vocabulary}.tiktoken").write_text("\n".join(lines[:_TOKENS]))
    bpe = Tokenizer(models.BPE(*TikTokenConverter(str(path)).extract_vocab_merges_from_model(str(path))))
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    bpe.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(split), "isolated"), bytewise])
    bpe.decoder = decoders.ByteLevel()
    return bpe.to_str()


def build(name, vocabulary, folder):
    """A text model with this template. Whatever looks like a control token in the template is one."""
    bpe = Tokenizer.from_str(_converted(vocabulary, folder))
    bpe.add_special_tokens(["<pad>", "<s>", "<end>", *dict.fromkeys(re.findall(_CONTROL, template(name)))])
    tok = tf.PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>", eos_token="<end>", pad_token="<pad>")
    tok.chat_template = template(name)
    torch.manual_seed(0)
    config = tiny.text_config(tok, eos_token_id=tok.eos_token_id, initializer_range=0.2)
    return tf.LlamaForCausalLM(tf.LlamaConfig(**config)).eval(), tok
