"""A model's tokenizer, from tokenizer.json or from Kimi's tiktoken.model. Either way it is a plain fast tokenizer."""

from base64 import b64decode
from pathlib import Path
from typing import Any

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

from playground.common.errors import InputError
from playground.common.files import read_text
from playground.model.huggingface.config import read_json, read_text_config

# Kimi K2, K2.5 and Moonlight keep these two facts in their tokenizer's code, which we do not run.
RESERVED_TOKENS = 256  # the ids after the last rank
_UPPER, _LOWER = (rf"[{letters}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for letters in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
_LEAD, _CONTRACTION = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
KIMI_PIECES = [
    r"\p{Han}+",
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}",
    f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}",
    r"\p{N}{1,3}",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*",
    r"\s*[\r\n]+",
    r"\s+(?!\S)",
    r"\s+",
]

# The source's generation settings, its stop tokens above all, ride in the tokenizer's config under this key.
# Whatever saves the tokenizer, such as a run, then keeps them for an export.
GENERATION = "generation_config"
TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


def has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer.json").is_file() or (folder / "tiktoken.model").is_file()


def read_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    if not has_tokenizer(folder):
        raise InputError(
            f"{folder}: there is no tokenizer.json or tiktoken.model. Save the model's tokenizer in this folder."
        )
    try:
        is_fast = (folder / "tokenizer.json").is_file()
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder) if is_fast else _convert_tiktoken(folder)
    except InputError:
        raise
    except Exception as error:  # the tokenizers library raises nothing more specific
        raise InputError(f"{folder}: this tokenizer is damaged ({error}). Save or copy it again.") from None
    tokenizer.init_kwargs.pop("auto_map", None)  # a saved copy must not point to the source's code
    if generation := read_generation(folder):
        tokenizer.init_kwargs[GENERATION] = generation
    return tokenizer


def read_generation(folder: Path) -> dict[str, Any]:
    """generation_config.json, with the special ids of config.json where it lacks them."""
    model, generation = folder / "config.json", folder / "generation_config.json"
    config = read_text_config(model) if model.is_file() else {}
    ids = {key: config[key] for key in TOKEN_IDS if config.get(key) is not None}
    settings = ids | (read_json(generation, "generation config") if generation.is_file() else {})
    stops = settings.get("eos_token_id")
    if not all(type(token) is int for token in _listed(stops)):
        path = generation if stops != ids.get("eos_token_id") else model
        raise InputError(f"{path}: eos_token_id must be a token's id or a list of ids, not {stops!r:.60}.")
    return settings


def stop_tokens(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The ids at which the model's own settings stop it. Where they name none, the tokenizer's serves."""
    return _listed(tokenizer.init_kwargs.get(GENERATION, {}).get("eos_token_id")) or _listed(tokenizer.eos_token_id)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


class _KimiConverter(TikTokenConverter):
    @staticmethod
    def load_tiktoken_bpe(tiktoken_url: str) -> dict[bytes, int]:
        """tiktoken's own reader keeps a copy of each path that it has read, and would serve that after a change."""
        lines = map(str.split, filter(None, read_text(tiktoken_url, "tiktoken file").splitlines()))
        ranks = {b64decode(token, validate=True): int(rank) for token, rank in lines}
        if sorted(ranks.values()) != list(range(len(ranks))) or sum(len(token) == 1 for token in ranks) != 256:
            raise ValueError("tiktoken.model lacks some ranks or bytes")
        return ranks


def _convert_tiktoken(folder: Path) -> PreTrainedTokenizerFast:
    path = folder / "tokenizer_config.json"
    settings = read_json(path, "tokenizer config")
    if (kind := settings.get("tokenizer_class")) not in ("TikTokenTokenizer", None):
        raise InputError(f"{path}: tokenizer_class {kind!r} is not supported. Save the tokenizer as a tokenizer.json.")
    backend = _KimiConverter(str(folder / "tiktoken.model"), pattern="|".join(KIMI_PIECES)).converted()

    first, named = backend.get_vocab_size(), settings.get("added_tokens_decoder", {})
    ids = range(first, first + RESERVED_TOKENS)
    if misplaced := [number for number in named if int(number) not in ids]:  # as when the file was cut short
        raise ValueError(f"{path.name} names token {misplaced[0]}, but the ranks in tiktoken.model end at {first - 1}")
    added = (named.get(str(number), {"content": f"<|reserved_token_{number}|>"}) for number in ids)
    backend.add_tokens([AddedToken(t["content"], special=t.get("special", True), normalized=False) for t in added])

    roles = {f"{role}_token": settings.get(f"{role}_token") for role in ("bos", "eos", "pad", "unk")}
    options = {role: token["content"] if isinstance(token, dict) else token for role, token in roles.items()}
    options |= {key: settings[key] for key in ("chat_template", "model_max_length") if key in settings}
    if (template := folder / "chat_template.jinja").is_file():
        options["chat_template"] = read_text(template, "chat template")
    return PreTrainedTokenizerFast(tokenizer_object=backend, **options)
