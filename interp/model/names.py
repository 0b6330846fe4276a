"""The paper's checkpoints, by the short names of its Table 7."""

from pathlib import Path

PAPER_MODELS = {
    # Table 7 links InternVL2.5 under these names, and its text means 3.5. Only the copies in transformers' own
    # format, here and for LLaVA, load without running code from their repositories.
    "InternVL3.5-4B": "OpenGVLab/InternVL3_5-4B-HF",
    "InternVL3.5-14B": "OpenGVLab/InternVL3_5-14B-HF",
    "GLM-4.1V-9B": "zai-org/GLM-4.1V-9B-Thinking",
    "GLM-4.6V-Flash": "zai-org/GLM-4.6V-Flash",
    "LLaVA-OV-1.5-4B": "Deep-VLM/LLaVA-OneVision-1.5-4B-Instruct-hf",
    "Ministral-3-3B": "mistralai/Ministral-3-3B-Instruct-2512-BF16",
    "Ministral-3-14B": "mistralai/Ministral-3-14B-Instruct-2512-BF16",
    "Qwen2.5-VL-3B": "Qwen/Qwen2.5-VL-3B-Instruct",
    "Qwen2.5-VL-32B": "Qwen/Qwen2.5-VL-32B-Instruct",
    "Qwen2.5-VL-72B": "Qwen/Qwen2.5-VL-72B-Instruct",
    "Qwen3-VL-2B": "Qwen/Qwen3-VL-2B-Instruct",
    "Qwen3-VL-32B": "Qwen/Qwen3-VL-32B-Instruct",
}
_FOLDED = {short.casefold(): checkpoint for short, checkpoint in PAPER_MODELS.items()}


def checkpoint_of(name: str) -> str:
    """A folder of that name comes before a short name."""
    return name if Path(name).is_dir() else _FOLDED.get(name.casefold(), name)
