"""Tiny random models of every supported family, each with its real processor class. Nothing is downloaded."""

import functools
import json

import pytest
import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from interp.prompts.wording import DEFAULT

WINDOW = 16
CORPUS = [
    DEFAULT.system,
    DEFAULT.instruction,
    *(condition.preamble for condition in DEFAULT.conditions.values()),
    "Patient record:\n- Sex: female\n- Sex: male\n- General health: good\n- Employed: yes\n- Hours of sleep: 7\n- Age:",
    *(
        f'assistant: {{"category": "{label}", "explanation": "{label} Yes No"}}'
        for label in ("Major Depressive Disorder", "Control", "Cognitive Decline", "Cognitive Normal")
    ),
]
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
VIT = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VIT = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 32}
QWEN_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]


def template(image="", start=""):
    return (
        start + "{% for m in messages %}<turn>{{ m.role }}: {% if m.content is string %}{{ m.content }}{% else %}"
        "{% for part in m.content %}{{ part.text if part.type == 'text' else '" + image + "' }}{% endfor %}"
        "{% endif %}<end>{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}<turn>assistant:{% endif %}"
    )


@functools.cache
def _trained():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<pad>", "<s>", "<end>", "<turn>"])
    bpe.train_from_iterator(CORPUS, trainer)
    return bpe.to_str()


def tokenizer(special=(), adds_bos=False, **named):
    bpe = Tokenizer.from_str(_trained())
    bpe.add_special_tokens([*special, *named.values()])
    if adds_bos:
        bpe.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    extra = {"extra_special_tokens": named} if named else {}
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<s>", eos_token="<end>", pad_token="<pad>", **extra
    )


def text_config(tok, **more):
    return TEXT | {"vocab_size": len(tok) + 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2} | more


def _qwen(config_class, processor_class, video_class, text, vision, patch=14):
    tok = tokenizer(QWEN_TOKENS)
    names = ("vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id")
    ids = dict(zip(names, tok.convert_tokens_to_ids(QWEN_TOKENS), strict=True))
    size = {"shortest_edge": 56 * 56, "longest_edge": 96 * 96}
    frames = 1 if config_class.model_type == "llava_onevision1_5" else 2
    images = tf.Qwen2VLImageProcessor(size=size, patch_size=patch, temporal_patch_size=frames)
    processor = processor_class(images, tok, video_class(), chat_template=template("".join(QWEN_TOKENS[:3])))
    return config_class(text_config=text_config(tok, **text), vision_config=QWEN_VIT | vision, **ids), processor


def qwen2_5_vl():
    classes = tf.Qwen2_5_VLConfig, tf.Qwen2_5_VLProcessor, tf.Qwen2VLVideoProcessor
    return _qwen(*classes, {"rope_parameters": dict(MROPE)}, {"fullatt_block_indexes": [1]})


def qwen3_vl():
    classes = tf.Qwen3VLConfig, tf.Qwen3VLProcessor, tf.Qwen3VLVideoProcessor
    vision = {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
    return _qwen(*classes, {"rope_parameters": dict(MROPE), "head_dim": 8}, vision, patch=16)


def qwen3_5():
    """Linear attention in two of its three blocks."""
    classes = tf.Qwen3_5Config, tf.Qwen3VLProcessor, tf.Qwen3VLVideoProcessor
    text = {"rope_parameters": MROPE | {"partial_rotary_factor": 1.0}, "head_dim": 8}
    text |= {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
    text |= {
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    }
    return _qwen(*classes, text, {"num_position_embeddings": 16}, patch=16)


def llava_onevision1_5():
    classes = tf.LlavaOnevision15Config, tf.Qwen2_5_VLProcessor, tf.Qwen2VLVideoProcessor
    return _qwen(*classes, {"model_type": "qwen3", "head_dim": 8}, {})


def _glm(name):
    marks = ["<|begin_of_image|>", "<|image|>", "<|end_of_image|>"]
    marks += [mark.replace("image", "video") for mark in marks]
    tok = tokenizer(marks)
    names = [f"{kind}{part}_token_id" for kind in ("image", "video") for part in ("_start", "", "_end")]
    config = getattr(tf, f"{name}Config")(
        text_config=text_config(tok, rope_parameters=MROPE | {"partial_rotary_factor": 1.0}),
        vision_config=QWEN_VIT | {"image_size": 56},
        **dict(zip(names, tok.convert_tokens_to_ids(marks), strict=True)),
    )
    images = getattr(tf, f"{name}ImageProcessor")(size={"shortest_edge": 56 * 56 * 2, "longest_edge": 96 * 96 * 2})
    video = getattr(tf, f"{name}VideoProcessor")()
    return config, getattr(tf, f"{name}Processor")(images, tok, video, chat_template=template("".join(marks[:3])))


def internvl():
    tok = tokenizer(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<IMG_CONTEXT>", video_token="<video>"
    )
    config = tf.InternVLConfig(
        text_config=text_config(tok, model_type="qwen3", head_dim=8),
        vision_config=VIT | {"image_size": [56, 56]},
        image_token_id=tok.context_image_token_id,
        image_seq_length=4,
    )
    images = tf.GotOcr2ImageProcessor(size={"height": 56, "width": 56}, max_patches=2)
    return config, tf.InternVLProcessor(images, tok, tf.InternVLVideoProcessor(), 4, template("<IMG_CONTEXT>"))


def mistral3():
    tok = tokenizer(["[IMG]", "[IMG_BREAK]", "[IMG_END]"], adds_bos=True)
    # Ministral 3 scales queries by position, here from position 32 on.
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 64.0, "original_max_position_embeddings": 32}
    config = tf.Mistral3Config(
        text_config=text_config(
            tok, model_type="ministral3", head_dim=8, rope_parameters=rope | {"llama_4_scaling_beta": 0.1}
        ),
        vision_config=VIT | {"model_type": "pixtral", "head_dim": 8, "image_size": 56, "patch_size": 14},
        image_token_index=tok.convert_tokens_to_ids("[IMG]"),
    )
    images = tf.PixtralImageProcessor(size={"longest_edge": 56}, patch_size=14)
    return config, tf.PixtralProcessor(images, tok, 14, 2, template("[IMG]", start="<s>"))


def _smolvlm(name):
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tok = tokenizer(["<fake_token_around_image>", "<image>", "<end_of_utterance>", "<global-img>", "<video>", *tiles])
    config = getattr(tf, f"{name}Config")(
        text_config=text_config(tok, model_type="llama"),
        vision_config=VIT | {"image_size": 32, "patch_size": 8},
        image_token_id=tok.convert_tokens_to_ids("<image>"),
        scale_factor=2,
        pad_token_id=0,
    )
    images = getattr(tf, f"{name}ImageProcessor")(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    video = [tf.SmolVLMVideoProcessor()] if name == "SmolVLM" else []
    build = getattr(tf, f"{name}Processor")
    return config, build(images, tok, *video, image_seq_len=4, chat_template=template("<image>"))


def _windowed(tok, **more):
    layers = ["sliding_attention", "full_attention", "sliding_attention"]
    return text_config(tok, head_dim=8, query_pre_attn_scalar=4, sliding_window=WINDOW, layer_types=layers, **more)


def gemma3():
    tok = tokenizer(adds_bos=True, boi_token="<start_of_image>", eoi_token="<end_of_image>", image_token="<soft>")
    config = tf.Gemma3Config(
        text_config=_windowed(tok),
        vision_config=VIT | {"image_size": 32, "patch_size": 8},
        mm_tokens_per_image=4,
        boi_token_index=tok.boi_token_id,
        eoi_token_index=tok.eoi_token_id,
        image_token_index=tok.image_token_id,
    )
    images = tf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    return config, tf.Gemma3Processor(images, tok, template("<start_of_image>", start="<s>"), image_seq_length=4)


def gemma4():
    """Embeddings for each layer, heads that differ by layer, and a last block that borrows an earlier one's keys."""
    marks = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    marks |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tok = tokenizer(["<|video|>"], adds_bos=True, **marks)
    text = text_config(tok, head_dim=8, global_head_dim=16, num_global_key_value_heads=1, attention_k_eq_v=True)
    text |= {"layer_types": ["sliding_attention", "full_attention", "full_attention"], "sliding_window": WINDOW}
    text |= {"vocab_size_per_layer_input": text["vocab_size"], "hidden_size_per_layer_input": 8}
    text |= {"num_kv_shared_layers": 1, "use_bidirectional_attention": "vision", "final_logit_softcapping": 30.0}
    vision = {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 4, "pooling_kernel_size": 2}
    config = tf.Gemma4Config(
        text_config=text,
        vision_config=VIT | vision | {"position_embedding_size": 64},
        video_token_id=tok.convert_tokens_to_ids("<|video|>"),
        **{f"{name}_token_id": getattr(tok, f"{name}_token_id") for name in ("boi", "eoi", "image", "audio")},
    )
    images = tf.Gemma4ImageProcessor(patch_size=4, max_soft_tokens=70, pooling_kernel_size=2)
    others = tf.Gemma4AudioFeatureExtractor(), images, tok, tf.Gemma4VideoProcessor()
    return config, tf.Gemma4Processor(*others, template("<|image|>", start="<s>"))


def llama4():
    """Experts in every second block, and chunked attention."""
    marks = [
        "<|image_start|>",
        "<|image_end|>",
        "<|patch|>",
        "<|image|>",
        "<|tile_x_separator|>",
        "<|tile_y_separator|>",
    ]
    tok = tokenizer(marks, adds_bos=True)
    text = {"head_dim": 8, "num_local_experts": 2, "interleave_moe_layer_step": 2, "intermediate_size_mlp": 48}
    text |= {"attention_chunk_size": WINDOW, "no_rope_layers": [1, 0, 1]}
    vision = {"image_size": 32, "patch_size": 8, "intermediate_size": 64, "vision_output_dim": 24}
    config = tf.Llama4Config(
        text_config=text_config(tok, **text),
        vision_config=VIT | vision | {"projector_input_dim": 24, "projector_output_dim": 24},
        image_token_index=tok.convert_tokens_to_ids("<|patch|>"),
    )
    images = tf.Llama4ImageProcessor(size={"height": 32, "width": 32}, max_patches=2)
    return config, tf.Llama4Processor(images, tok, 8, chat_template=template("<|image|>", start="<s>"))


def mllama():
    """A fourth block attends to the image, and runs only if there is one."""
    tok = tokenizer(["<|image|>", "<|python_tag|>"], adds_bos=True)
    vision = {"hidden_size": 16, "intermediate_size": 24, "attention_heads": 2, "image_size": 32, "patch_size": 8}
    vision |= {"num_hidden_layers": 1, "num_global_layers": 1, "intermediate_layers_indices": [0]}
    config = tf.MllamaConfig(
        text_config=text_config(tok, num_hidden_layers=4, cross_attention_layers=[1]),
        vision_config=vision | {"vision_output_dim": 32},
        image_token_index=tok.convert_tokens_to_ids("<|image|>"),
    )
    images = tf.MllamaImageProcessor(size={"height": 32, "width": 32})
    return config, tf.MllamaProcessor(images, tok, template("<|image|>", start="<s>"))


def _text_only(make, chat=True):
    tok = tokenizer(adds_bos=True)
    tok.chat_template = template(start="<s>") if chat else None
    return make(tok), tok


VLMS = {
    "qwen2_5_vl": qwen2_5_vl,
    "qwen3_vl": qwen3_vl,
    "internvl": internvl,
    "glm4v": lambda: _glm("Glm4v"),
    "glm46v": lambda: _glm("Glm46V"),
    "mistral3": mistral3,
    "llava_onevision1_5": llava_onevision1_5,
    "idefics3": lambda: _smolvlm("Idefics3"),
    "smolvlm": lambda: _smolvlm("SmolVLM"),
    "gemma3": gemma3,
    "gemma4": gemma4,
    "qwen3_5": qwen3_5,
    "llama4": llama4,
    "mllama": mllama,
}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
TEXT_CONFIGS = {
    "llama": lambda tok: tf.LlamaConfig(**text_config(tok)),
    # LayerNorm, learned positions and no chat template.
    "gpt2": lambda tok: tf.GPT2Config(
        n_embd=32, n_layer=3, n_head=4, vocab_size=len(tok), n_positions=2048, bos_token_id=1, eos_token_id=2
    ),
    # Soft-caps on attention and on the logits.
    "gemma2": lambda tok: tf.Gemma2Config(
        **_windowed(tok, final_logit_softcapping=3.0, attn_logit_softcapping=2.0), attn_implementation="eager"
    ),
    # Attention and MLP side by side, under other names.
    "gpt_neox": lambda tok: tf.GPTNeoXConfig(**text_config(tok, num_key_value_heads=4)),
    # Scaled logits.
    "granite": lambda tok: tf.GraniteConfig(**text_config(tok, logits_scaling=4.0)),
    # A convolution in place of attention, which would carry one packed prompt into the next.
    "lfm2": lambda tok: tf.Lfm2Config(**text_config(tok, layer_types=["conv", "full_attention", "conv"])),
    # Rotary frequencies that change once any prompt in a batch is long.
    "phi3": lambda tok: tf.Phi3Config(
        **text_config(tok, original_max_position_embeddings=100, rope_parameters=dict(LONGROPE))
    ),
}
FAMILIES = [*VLMS, *TEXT_CONFIGS]


def build(family, seed=0):
    """A model and its processor. Norm weights are random too: all ones would hide a norm applied twice."""
    if family not in CONFIG_MAPPING_NAMES:
        pytest.skip(f"transformers {tf.__version__} has no {family}")
    if family in VLMS:
        (config, processor), auto = VLMS[family](), tf.AutoModelForImageTextToText
    else:
        (config, processor), auto = _text_only(TEXT_CONFIGS[family], family != "gpt2"), tf.AutoModelForCausalLM
    torch.manual_seed(seed)
    net = auto.from_config(config).eval()
    with torch.no_grad():
        for name, parameter in net.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            parameter.uniform_(0.5, 1.5) if is_gain else parameter.normal_(0, 0.2)
    return net, processor


def save(family, folder, **config_changes):
    for part in build(family):
        part.save_pretrained(folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config_changes))
    return folder
