"""What a server answered to one request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from interp.prompts.replies import has_reasoning


@dataclass(frozen=True, repr=False)
class Completion:
    """`text` has any reasoning that the server shows, in its block. `hides_reasoning` if it spent tokens on more.

    `tokens` is the limit that it was written under, `model` the server's own name for what wrote it, and `refused`
    has the settings that were left out because the server does not take them.
    """

    text: str = ""
    cut_off: bool = False
    hides_reasoning: bool = False
    tokens: int | None = None
    model: str = ""
    refused: Sequence[str] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.cut_off)

    @property
    def reasoned(self) -> bool:
        return self.hides_reasoning or has_reasoning(self.text)


def read_completion(response: Any) -> Completion:
    """A content filter may stop a reply midway. What it lets through is no reply."""
    if response.choices == [] or str((choice := response.choices[0]).finish_reason).startswith("content_filter"):
        return Completion()
    text, cut_off = _text_of(choice.message).encode(errors="replace").decode(), choice.finish_reason == "length"
    hides = not has_reasoning(text) and (_counts_reasoning(response.usage) or (cut_off and not text))
    return Completion(text, cut_off, hides, model=str(response.model or ""))


def _text_of(message: Any) -> str:
    """With the reasoning, which some servers give apart, put back in its block."""
    content = getattr(message, "content", None) or getattr(message, "refusal", None) or ""
    reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    if isinstance(content, list):
        reasoning = reasoning or "".join(_joined(part["thinking"]) for part in content if "thinking" in part)
        content = _joined(content)
    return f"<think>{reasoning}{'</think>' * bool(content)}{content}" if reasoning else content


def _joined(parts: str | list[dict[str, Any]]) -> str:
    return parts if isinstance(parts, str) else "".join(part["text"] for part in parts if part.get("type") == "text")


def _counts_reasoning(usage: Any) -> bool:
    """OpenAI counts reasoning tokens under their own name. Gemini counts them in the total alone."""
    if getattr(getattr(usage, "completion_tokens_details", None), "reasoning_tokens", None):
        return True
    total, prompt, reply = (getattr(usage, f"{name}_tokens", None) for name in ("total", "prompt", "completion"))
    return total is not None and prompt is not None and reply is not None and total > prompt + reply
