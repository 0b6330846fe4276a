"""Edits as a researcher would write them: a forward hook on plain transformers, with none of the package's code."""

from contextlib import ExitStack, contextmanager

import numpy as np

from tests.support.reference import LABEL_PAIRS, plain_forward

NAMES = {
    "residual": [""],
    "attention": ["self_attn", "attn", "attention", "linear_attn"],
    "heads": ["self_attn.o_proj", "attn.c_proj", "attention.dense"],
    "mlp": ["mlp", "feed_forward"],
}


def blocks(net):
    decoder = net.language_model.model if net.config.model_type == "llama4" else net.get_decoder()
    return decoder.h if hasattr(decoder, "h") else [one for one in decoder.layers if not hasattr(one, "cross_attn")]


@contextmanager
def hooked(net, layer, change, part="residual"):
    """`change` works in place on `position hidden`. For "heads", that is the input of the attention's projection."""

    def edited(hidden):
        hidden = hidden.clone()
        change(hidden[0] if hidden.ndim == 3 else hidden)
        return hidden

    def before(_module, args):
        return (edited(args[0]), *args[1:])

    def after(_module, _args, output):
        return (edited(output[0]), *output[1:]) if isinstance(output, tuple) else edited(output)

    block = blocks(net)[max(layer - 1, 0)]
    # Mllama attends to its image between the first two blocks.
    if layer == 0 or (layer, part, net.config.model_type) == (1, "residual", "mllama"):
        handle = blocks(net)[layer].register_forward_pre_hook(before)
    else:
        modules = dict(block.named_modules())
        module = next(modules[name] for name in NAMES[part] if name in modules)
        handle = module.register_forward_pre_hook(before) if part == "heads" else module.register_forward_hook(after)
    with handle:
        yield


def run(model, prompt, *edits):
    """`plain_forward` under edits, each the arguments of `hooked`."""
    with ExitStack() as stack:
        for edit in edits:
            stack.enter_context(hooked(model.net, *edit))
        return plain_forward(model.net, model.processor, prompt, LABEL_PAIRS[0])


def activations(model, prompt, layer, part="residual"):
    seen = []
    run(model, prompt, (layer, lambda hidden: seen.append(hidden.clone()), part))
    return seen[0]


def positions(model, prompt, at):
    """Found by decoding the tokens one by one."""
    ids = run(model, prompt)["ids"]
    if at in ("answer", "all"):
        return list(range(len(ids) - 1 if at == "answer" else 0, len(ids)))
    if at == "image":
        return [index for index, token in enumerate(ids) if token == model.net.config.image_token_id]
    pieces = [model.chat.tokenizer.decode([token]) for token in ids]
    ends, text = np.cumsum([len(piece) for piece in pieces]), prompt.user[slice(*prompt.spans[at])]
    start = "".join(pieces).index(text)
    return [index for index, end in enumerate(ends) if end > start and end - len(pieces[index]) < start + len(text)]


def add(where, vector):
    def change(hidden):
        hidden[where] += vector.to(hidden.device)

    return change


def clamp(where, vector, value):
    def change(hidden):
        unit = (vector / vector.norm()).to(hidden.device)
        hidden[where] += (value - hidden[where] @ unit)[:, None] * unit

    return change


def put(where, values, columns=slice(None)):
    def change(hidden):
        hidden[where, columns] = values[:, columns]

    return change
