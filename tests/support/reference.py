"""Plain transformers, one prompt at a time, using none of the package's code."""

import numpy as np
import torch
from PIL import Image

LABEL_PAIRS = [("Major Depressive Disorder", "Control"), ("Cognitive Decline", "Cognitive Normal")]


def noise_image(seed, size=(70, 60)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def inputs_for(processor, prompt, reply):
    if processor.chat_template is None:
        text = "\n\n".join(filter(None, [prompt.system, prompt.user])) + prompt.ending + reply
        return dict(processor(text, return_tensors="pt"))
    multimodal = hasattr(processor, "image_processor")
    messages = []
    for role, text in (("system", prompt.system), ("user", prompt.user), ("assistant", reply)):
        images = [{"type": "image", "image": image} for image in prompt.images if role == "user"]
        parts = [{"type": "text", "text": text}]
        parts = images + parts if prompt.image_position == "first" else parts + images
        if text:
            messages.append({"role": role, "content": parts if multimodal else text})
    options = {"processor_kwargs": dict(prompt.image_options)} if prompt.image_options else {}
    inputs = processor.apply_chat_template(
        messages,
        continue_final_message=bool(reply),
        add_generation_prompt=not reply,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        **options,
    )
    # Llama 4's pixels come in bfloat16.
    return {name: value.float() if value.is_floating_point() else value for name, value in inputs.items()}


@torch.no_grad()
def plain_forward(net, processor, prompt, labels, opening='{"category": "', **options):
    """Feeds the whole positive answer and reads the logits where the two answers part."""
    positive, negative = (inputs_for(processor, prompt, opening + label) for label in labels)
    first, second = positive["input_ids"][0].tolist(), negative["input_ids"][0].tolist()
    fork = next(index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    output = net(**{name: value.to(net.device) for name, value in positive.items()}, use_cache=False, **options)
    logits = output.logits[0, fork - 1].double().cpu()
    return {
        "log_odds": float(logits[first[fork]] - logits[second[fork]]),
        "label_mass": float(logits.softmax(-1)[[first[fork], second[fork]]].sum()),
        "ids": first[:fork],
        "tokens": (first[fork], second[fork]),
        "output": output,
    }
