"""Why a name gives no model, and what to type in its place."""

import importlib.util
from pathlib import Path

from hypotest.core.errors import InputError
from hypotest.models.names import HUB_NAMES


def check_folder(name: str, what: str) -> None:
    """Refuse a path that is no folder, before the hub is asked for it."""
    path = Path(name).expanduser()
    if path.is_file():
        raise InputError(f"{name} is a file. Give the {what}'s folder, as save_pretrained writes it, or its hub name.")
    if not path.is_dir() and (name.startswith((".", "/", "~")) or "\\" in name or name.count("/") > 1):
        raise InputError(f"there is no folder {path.absolute()}. Give the {what}'s folder, or its hub name.")


def explained(error: BaseException, name: str, what: str) -> InputError:
    """The error for what a loader of transformers raised."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    path, said = Path(name).expanduser(), str(error).strip().partition("\n")[0]
    if any(isinstance(cause, GatedRepoError) for cause in causes):
        return InputError(
            f"{name} is gated. Ask for access on its page on the hub, then run `hf auth login` or set HF_TOKEN."
        )
    if any(isinstance(cause, RevisionNotFoundError) for cause in causes):
        return InputError(f"{name} has no such revision. Give a branch, a tag or a commit from its page on the hub.")
    if what == "model" and (advice := _mistaken(name)):
        return InputError(advice)
    if path.is_dir():
        return InputError(f"cannot load the {what} in the folder {name}: {said}")
    if any(isinstance(cause, RepositoryNotFoundError) for cause in causes):
        return InputError(
            f"there is no folder {path.absolute()}, and the hub shows no model {name!r}. A hub name has its owner, as "
            "in EleutherAI/pythia-70m. For a private model, run `hf auth login` or set HF_TOKEN."
        )
    return InputError(f"cannot load the {what} {name!r} from the hub, and there is no folder {path.absolute()}: {said}")


def _mistaken(name: str) -> str | None:
    """What the name is, if it is known to be something other than a Hugging Face model."""
    if (path := Path(name).expanduser()).is_dir():
        if (path / "config.json").exists():
            return None
        if (path / "cfg.json").exists():
            return f"{name} holds an SAE, not a model. Give it as sae= (--sae), and the model that it reads as model."
        return f"cannot load the model in the folder {name}: it has no config.json, which save_pretrained writes."
    if hub_name := _hub_name(name):
        return f"{name} is TransformerLens's name for a model. Type its hub name: {hub_name}"
    if importlib.util.find_spec("sae_lens"):
        from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

        for release in get_pretrained_saes_directory().values():
            if name in (release.release, release.repo_id):
                return (
                    f"{name} holds SAEs, not a model. Type sae={release.release!r} (--sae), with the model "
                    f"{_hub_name(release.model) or release.model}."
                )
    return None


def _hub_name(name: str) -> str | None:
    return f"EleutherAI/{name}" if name.startswith("pythia-") and "/" not in name else HUB_NAMES.get(name.casefold())
