"""A model that says what a test wants."""

import interp
from tests.support import tiny


def scripted(family, reply, template=None, thinking=None):
    """A random model whose decoding is steered to `reply` (text or tokens) or `reply(prompt)`. Logits stay its own."""
    net, processor = tiny.build(family)
    processor.chat_template = template or processor.chat_template
    model = interp.load_model(net, processor=processor, thinking=thinking)
    generate, chat = net.generate, model.chat

    def steered(**inputs):
        prompt = inputs["input_ids"][0].tolist()
        text = reply(chat.decode(prompt)) if callable(reply) else reply
        script = [
            *(chat.tokenizer.encode(text, add_special_tokens=False) if isinstance(text, str) else text),
            chat.tokenizer.eos_token_id,
        ]
        return generate(**inputs, prefix_allowed_tokens_fn=lambda _, ids: [script[len(ids) - len(prompt)]])

    net.generate = steered
    return model
