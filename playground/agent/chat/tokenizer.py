"""A byte-level BPE trained on the run's own text: it encodes anything, and makes each common name one token."""

from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from playground.common.errors import InputError

END = "<|end|>"
CALL = "<|call|>"
SPECIAL_TOKENS = [END, "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", CALL]
SMALLEST_VOCABULARY = 256 + len(SPECIAL_TOKENS)

CHAT_TEMPLATE = """\
{%- for message in messages -%}
    <|{{ message.role }}|>{{ message.content or "" }}
    {%- for call in message.tool_calls or [] -%}
        <|call|>{{ call.function.name }}
        {%- if call.function.arguments %} {{ call.function.arguments | tojson }}{% endif -%}
    {%- endfor -%}
    <|end|>
{%- endfor -%}
{%- if add_generation_prompt -%}<|assistant|>{%- endif -%}"""

# Merges stay inside these pieces. They keep a name the same token in a file, a tool call and a note.
JSON_KEY = r'(?: ?\{|", )"\w+": "?'
PIECES = [
    JSON_KEY,
    r"\.[a-z]+",  # an extension or an attribute
    r"\p{L}+(?: (?=\p{L}))?",  # a word, with its space if another word follows
    r"\d",
    rf'(?:(?!{JSON_KEY})(?:\\[nt"]|[^\p{{L}}\d]))+',  # punctuation, white space and JSON's escapes
]


def train_tokenizer(texts: Iterable[str], vocab_size: int) -> PreTrainedTokenizerFast:
    """A tokenizer of at most `vocab_size` tokens, with a chat template, in Hugging Face's form."""
    if vocab_size < SMALLEST_VOCABULARY:
        raise InputError(f"model.vocab_size: the bytes and special tokens alone need {SMALLEST_VOCABULARY}. Raise it.")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex("|".join(PIECES)), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END, chat_template=CHAT_TEMPLATE
    )
