"""From a module, a ``file.py:factory`` or a Hugging Face name to a model that can be run."""

import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from repscope.core.devices import CPU
from repscope.core.errors import InputError, listing, optional, unknown
from repscope.core.factories import Factory, parse_factory
from repscope.core.progress import task
from repscope.core.randomness import torch_generators

# Weights that checkpoints often lack and that no hidden state depends on.
_IDLE_WEIGHTS = re.compile(r"pooler|masked_spec_embed|mask_token|num_batches_tracked")
# For each kind of data: the class that loads its processor, and its name in a combined one.
_PROCESSORS = {
    "text": ("AutoTokenizer", "tokenizer"),
    "audio": ("AutoFeatureExtractor", "feature_extractor"),
    "image": ("AutoImageProcessor", "image_processor"),
}


def load_model(model: Any, trust_remote_code: bool, head: bool) -> tuple[nn.Module, str, Any]:
    """The module, the name that results give it, and the processor that a factory gave with it."""
    name = processor = None
    if isinstance(model, str | PathLike):
        if factory := parse_factory(name := str(model)):
            model, name = call_factory(factory), factory.name
            if isinstance(model, tuple) and len(model) == 2:
                model, processor = model
        else:
            with task("Fetching and loading the model", None):
                model = _from_pretrained(name, trust_remote_code, head)
    if not isinstance(model, nn.Module):
        raise InputError(
            f"{name or 'The model'} gives a {type(model).__name__}, not a torch.nn.Module. Pass a "
            "module, a Hugging Face name or folder, or 'file.py:factory'."
        )
    inner: Any = unwrapped(model)
    if is_transformers(inner) and (origin := inner.config.name_or_path):
        name = Path(origin).resolve().name if Path(origin).exists() else origin
    return model, name or type(inner).__name__, processor


def load_processor(source: Any, kind: str, trust_remote_code: bool) -> Any:
    """The processor for a kind of data, from itself or its name. None if there is none."""
    loader, part = _PROCESSORS[kind]
    if not isinstance(source, str | PathLike):
        return getattr(source, part, source)
    with _quiet() as transformers:
        try:
            load = getattr(transformers, loader).from_pretrained
            found = load(source, trust_remote_code=trust_remote_code)
        except (OSError, ValueError, TypeError, KeyError):
            return None
    # With no vocabulary on disk, transformers builds a tokenizer that knows no word.
    return None if kind == "text" and len(found) <= len(found.all_special_ids) + 1 else found


def is_transformers(module: nn.Module) -> bool:
    return any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__)


def unwrapped(module: nn.Module) -> nn.Module:
    """The user's own module, inside any compiled or parallel wrappers."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    inner = dict(module.named_children()).get("_orig_mod")
    return module if inner is None else unwrapped(inner)


def call_factory(factory: Factory) -> Any:
    """Run the user's file, as Python would with its folder on the path, and call the function."""
    path, function = factory
    if not path.is_file():
        raise InputError(f"There is no file at {path}. Check the path.")
    if not function:
        raise InputError(f"Name the function that builds the model too: {path}:factory.")
    spec: Any = importlib.util.spec_from_file_location(f"repscope_user_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        # A factory that draws its weights gives the same ones on each run, so a capture resumes.
        with torch_generators(CPU, 0):
            spec.loader.exec_module(module)
            if (found := getattr(module, function, None)) is None:
                names = (n for n, v in vars(module).items() if callable(v) and n[0] != "_")
                raise unknown(f"function in {path.name} named", function, names)
            if inspect.isfunction(found) and _needs_arguments(found):
                raise InputError(
                    f"{path}:{function} takes arguments. Name a function that takes none, and "
                    f"returns the model or map, such as: def make(): return {function}"
                )
            return found if isinstance(found, nn.Module) else found()
    except InputError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        raise InputError(f"{path}:{function} failed with {reason}") from error
    finally:
        sys.path.remove(folder)


def _needs_arguments(function: Any) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind()
    except TypeError:
        return True
    return False


def _from_pretrained(name: str, trust_remote_code: bool, head: bool) -> nn.Module:
    path = Path(name).expanduser()
    if path.is_file():
        raise InputError(
            f"{name} is a file, and weights alone do not make a model. Write a function that "
            "builds the module and loads them, and pass 'file.py:function'."
        )
    if not path.exists() and not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise InputError(f"There is no model's folder at {name}. Check the path.")
    if path.is_dir() and not (path / "config.json").is_file():
        raise InputError(f"{name} has no config.json, so it is not a transformers model's folder.")
    name = str(path) if path.exists() else name
    trust = {"trust_remote_code": trust_remote_code}
    with _quiet() as transformers, torch_generators(CPU, 0):
        try:
            config = transformers.AutoConfig.from_pretrained(name, **trust)
            declared = getattr(transformers, (config.architectures or [""])[0], None)
            # AutoModel leaves the head out, but for some checkpoints it builds another body.
            bare = [] if declared and head else [transformers.AutoModel]
            for loader in [*bare, *filter(None, [declared])]:
                module, report = loader.from_pretrained(
                    name, dtype=torch.float32, output_loading_info=True, **trust
                )
                missing = sorted(k for k in report["missing_keys"] if not _IDLE_WEIGHTS.search(k))
                if not missing:
                    break
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{name} comes with code of its own, which is not run by default. If you "
                    "trust it, pass trust_remote_code=True (--trust-remote-code)."
                ) from error
            raise InputError(
                f"Cannot load the model {name!r}: {str(error).strip().splitlines()[0]} Give a "
                "Hugging Face name that can be reached, a model's folder, or 'file.py:factory'."
            ) from error
    if missing:
        raise InputError(
            f"The checkpoint {name} lacks weights, which would be random: {listing(missing, 3)}. "
            "Load it with its own class, and pass the module."
        )
    return module


@contextmanager
def _quiet() -> Iterator[Any]:
    """transformers, without its loading reports; what matters in them is checked here."""
    transformers = optional("transformers", "models")
    logging = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
