"""How long a server's replies are kept when nobody vouches for its weights: until their job has finished."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from interp.store.private import writing_to


@dataclass
class Job:
    """`folders` are the parts of the store that serve only to resume it."""

    folders: set[Path] = field(default_factory=set)
    has_failed: bool = False


_current: ContextVar[Job] = ContextVar("job")


@contextmanager
def whole_job() -> Iterator[Job]:
    """Everything inside is one job, also any inner ones. It has finished if it ends and no part of it has failed."""
    job = _current.get(Job())
    outer = _current.set(job)
    try:
        yield job
    except BaseException:
        job.has_failed = True
        raise
    finally:
        _current.reset(outer)
    if _current.get(None) is None and not job.has_failed:
        # The folders and their locks stay, since another process may be running the same job.
        for folder in job.folders:
            with writing_to(folder):
                for shard in folder.glob("*.safetensors"):
                    shard.unlink(missing_ok=True)


def move_replies(folder: Path, other: Path) -> None:
    with writing_to(folder):
        for shard in folder.glob("*.safetensors"):
            with suppress(FileNotFoundError):  # another process has moved it
                shard.replace(other / shard.name)
