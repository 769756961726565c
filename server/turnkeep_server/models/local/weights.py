"""Finds a model's files, in a folder or on Hugging Face."""

import contextlib
import json
import sys
from pathlib import Path

# Repositories also hold ONNX exports and training logs, several times the size of the model.
_NEEDED = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model*.safetensors",
    "model.safetensors.index.json",
]


class WeightsUnavailable(Exception):
    pass


def find_weights(source: str) -> Path:
    """The folder that `source` names, after a download if it is not cached. It blocks."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or source.startswith("."):
            raise WeightsUnavailable(f"there is no folder {folder}")
        folder = _from_hub(source)
    if lacking := _lacking(folder):
        raise WeightsUnavailable(f"{folder} lacks {', '.join(lacking)}")
    return folder.resolve()


def _from_hub(name: str) -> Path:
    from huggingface_hub import snapshot_download

    with contextlib.suppress(OSError, ValueError):
        cached = Path(snapshot_download(name, allow_patterns=_NEEDED, local_files_only=True))
        if not _lacking(cached):
            return cached
    print(f"Downloading {name} from Hugging Face. This happens once.", file=sys.stderr, flush=True)
    try:
        return Path(snapshot_download(name, allow_patterns=_NEEDED))
    except Exception as error:  # Its HTTP library's errors come through as they are.
        cause = str(error).strip().partition("\n")[0]
        raise WeightsUnavailable(
            f"it is not a folder, and it could not be downloaded from Hugging Face: {cause}"
        ) from None


def _lacking(folder: Path) -> list[str]:
    index = folder / "model.safetensors.index.json"
    if index.exists():
        weights = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    else:
        weights = ["model.safetensors"]
    needed = ["config.json", "tokenizer.json", "tokenizer_config.json", *weights]
    return [name for name in needed if not (folder / name).exists()]
