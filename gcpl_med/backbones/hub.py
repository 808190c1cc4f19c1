"""Download a model's files from the Hugging Face hub."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_session, snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars

from gcpl_med.disk import explaining_faults
from gcpl_med.errors import GcplError
from gcpl_med.progress import console, log

SILENCE_SECONDS = 20.0


def downloaded(name: str, revision: str | None, patterns: Sequence[str]) -> Path | None:
    """The folder of an earlier download. The hub is not asked."""
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=list(patterns), local_files_only=True
            )
        )
    except HFValidationError:
        raise GcplError(
            f"The weights {name!r} are not a folder, nor a name on the hub. Check --weights."
        ) from None
    except (OSError, ValueError):
        return None


def download(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
    if not constants.HF_HUB_OFFLINE:
        _announce(name, constants.ENDPOINT)
    if not console.is_terminal and not are_progress_bars_disabled():
        disable_progress_bars()
    fix = "Set HF_HOME to a writable folder with room."
    try:
        with explaining_faults(Path(constants.HF_HUB_CACHE), fix), _bounded_waits():
            return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except GcplError:
        raise
    except Exception as error:  # the hub's HTTP clients share no base class, and change
        raise GcplError(_explain(name, error)) from error


@cache
def _announce(name: str, hub: str) -> None:
    """Once, though a model's files come in several steps."""
    log.info(f"Downloading the weights {name} from {hub}; this is done once.")


@contextmanager
def _bounded_waits() -> Iterator[None]:
    """The hub's client would wait for ever for a listing, and takes no timeout for it."""
    longest = max(SILENCE_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)

    def bound(request: Any) -> None:
        waits = request.extensions["timeout"]
        request.extensions["timeout"] = {
            phase: min(seconds or SILENCE_SECONDS, longest) for phase, seconds in waits.items()
        }

    hooks = get_session().event_hooks["request"]
    hooks.append(bound)
    try:
        yield
    finally:
        hooks.remove(bound)


def _explain(name: str, error: BaseException) -> str:
    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    if any(isinstance(cause, GatedRepoError) for cause in causes):
        return (
            f"The weights {name} are gated. Ask for access at {constants.ENDPOINT}/{name}, "
            "then run `hf auth login` or set HF_TOKEN, and try again."
        )
    fix = "Check the name and the connection, or download them elsewhere and pass --weights FOLDER."
    if isinstance(error, RepositoryNotFoundError):
        reason = "the hub has no such model, or it is private"
        fix = "Check the name; for a private model, run `hf auth login`."
    elif any("Timeout" in type(cause).__name__ for cause in causes):
        reason = "the hub did not answer"
    elif constants.HF_HUB_OFFLINE:
        reason = "HF_HUB_OFFLINE is set"
    else:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0]
    return f"The weights {name!r} are not a folder and could not be downloaded ({reason}). {fix}"
