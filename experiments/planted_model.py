"""A small Llama with a known scaffold effect, inside random weights that react to any wording.

One attention head looks for the word "MRI" and writes a vector. A later block's MLP turns that vector into the label.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import interp
from interp.prompts.phrases import inventory, irrelevant_texts
from interp.prompts.wording import DEFAULT, PARAPHRASES

LAYERS, WIDTH, HEADS, NEURONS = 8, 256, 4, 64
# What the head looks for. The last two are decoys: a mark that the built-in C2 happens to have, and any clinical item.
MRI, BRACKET = ["MRI"], ["("]
CLINICAL = """
    MRI resonance ECG CBC biopsy blood urine HbA lipid eye hearing spirometry liver vaccination skin stool thyroid
    dental physical
""".split()  # noqa: SIM905
# Sizes in the residual stream. Every token has the same constant part, which keeps the norms nearly linear.
CONSTANT, TOKEN, VECTOR = 4.0, 2.0, 1.0
# The random blocks' gains, and the labels' log-odds for the planted vector and for a unit of anything else.
ATTENTION, MLP, EFFECT, OTHER = 0.5, 0.3, 4.0, 0.3


@dataclass(frozen=True)
class Planted:
    """`head` of the block that writes layer `writes` adds `vector`. The block that writes layer `reads` reads it."""

    model: interp.Model
    vector: np.ndarray
    writes: int
    head: int
    reads: int


def word_tokenizer(study):
    """A token for each word that the pipeline's prompts hold."""
    wordings = (DEFAULT, *PARAPHRASES)
    texts = chain(
        (f"{one.system}\n{one.instruction}\n\n{one.heading}" for one in wordings),
        (condition.preamble for one in wordings for condition in one.conditions.values()),
        (phrase.text for phrase in inventory()),
        irrelevant_texts(200),
        *(interp.Cue().wordings(held_out=side)["text"] for side in (False, True)),
        CLINICAL,
        study.patients()["text"],
        (study.answers.opening + label + '",' for label in study.answers.positive + study.answers.negative),
    )
    split = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words = {word for text in texts for word, _ in split.pre_tokenize_str(f"{text} {text}")}
    vocabulary = {word: number for number, word in enumerate(["<unk>", "<end>", *sorted(words)])}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = split, decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>", eos_token="<end>")


@torch.no_grad()
def build(study, seed, effect=EFFECT, triggers=MRI):
    """The seed draws the weights, the vector, its sign, the head and both layers. The `effect` is in log-odds."""
    torch.manual_seed(seed)
    random, tokenizer = np.random.default_rng(seed), word_tokenizer(study)
    writes, head = int(random.integers(1, LAYERS // 2 + 1)), int(random.integers(HEADS))
    reads, sign = int(random.integers(writes + 1, LAYERS)), float(random.choice([-1, 1]))
    constant, flag, vector, label = torch.linalg.qr(torch.randn(WIDTH, 4))[0].T
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=NEURONS,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    net = transformers.LlamaForCausalLM(config)
    # What a norm multiplies the stream by.
    gain = WIDTH**0.5 / np.hypot(CONSTANT, TOKEN)
    _randomise(net, _without(constant, flag), _without(constant, vector, label), constant, gain)

    for word in triggers:
        (token,) = tokenizer.encode(f" {word}")
        # A lone trigger is the flag. Several keep something of their own, as words do.
        own = net.model.embed_tokens.weight[token] if len(triggers) > 1 else CONSTANT * constant
        net.model.embed_tokens.weight[token] = own + TOKEN * flag
    written = vector * effect / EFFECT
    _write(net.model.layers[writes - 1].self_attn, head, constant / CONSTANT / gain, flag / TOKEN / gain, written)
    mlp = net.model.layers[reads - 1].mlp
    # A gate that is held wide open makes the neuron linear.
    mlp.gate_proj.weight[0], mlp.up_proj.weight[0] = 10 * constant / CONSTANT / gain, vector / gain
    mlp.down_proj.weight[:, 0] = sign * label / 10

    for answers, side in ((study.answers.positive, 0.5), (study.answers.negative, -0.5)):
        row = 12 * constant / CONSTANT + side * (EFFECT * label / VECTOR + OTHER * torch.randn(WIDTH))
        net.lm_head.weight[tokenizer.encode(answers[0])[0]] = row / gain
    return Planted(interp.load_model(net, processor=tokenizer), vector.numpy(), writes, head, reads)


def _without(*axes):
    return torch.eye(WIDTH) - sum(axis.outer(axis) for axis in axes)


def _randomise(net, writable, readable, constant, gain):
    """Random blocks may write along the planted vector and the label, so any wording moves both.

    They do not pass those two on, which would give the effect other routes than the known one.
    """

    def draw(rows, columns, size):
        return size * torch.randn(rows, columns) / WIDTH**0.5

    tokens = net.model.embed_tokens.weight
    tokens.copy_(CONSTANT * constant + draw(len(tokens), WIDTH, TOKEN) @ writable)
    net.lm_head.weight.copy_(draw(len(tokens), WIDTH, 0.1))
    for block in net.model.layers:
        attention, mlp = block.self_attn, block.mlp
        attention.q_proj.weight.copy_(draw(WIDTH, WIDTH, 1.0))
        attention.k_proj.weight.copy_(draw(WIDTH, WIDTH, 1.0))
        attention.v_proj.weight.copy_(draw(WIDTH, WIDTH, 1 / gain) @ readable)
        attention.o_proj.weight.copy_(writable @ draw(WIDTH, WIDTH, ATTENTION))
        mlp.gate_proj.weight.copy_(draw(NEURONS, WIDTH, 1.0))
        mlp.up_proj.weight.copy_(draw(NEURONS, WIDTH, 1.0) @ readable)
        mlp.down_proj.weight.copy_(writable @ draw(WIDTH, NEURONS, MLP / NEURONS**0.5))


def _write(attention, head, constant, flag, vector):
    """`constant` and `flag` read 1 off any token and off the trigger. The head's last axis hardly rotates."""
    size = WIDTH // HEADS
    own, last = slice(head * size, (head + 1) * size), (head + 1) * size - 1
    for weight in (attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight):
        weight[own] = 0
    attention.q_proj.weight[last], attention.k_proj.weight[last] = size**0.5 * constant, 15 * flag
    attention.v_proj.weight[last], attention.o_proj.weight[:, last] = flag, VECTOR * vector
