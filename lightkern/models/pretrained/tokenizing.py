"""A model's tokenizer as the text of a `tokenizer.json`, also from the older files that some models still have."""

from typing import Any

from lightkern.models.pretrained.source import Source
from lightkern.text.subwords import tokenizers


def read_tokenizer(source: Source, settings: dict[str, Any]) -> str:
    """`settings` is the model's `tokenizer_config.json`."""
    if path := source.find("tokenizer.json"):
        return path.read_text(encoding="utf-8")
    if (kind := settings.get("tokenizer_class") or "").startswith("BertJapanese"):
        raise ValueError(f"its tokenizer, {kind!r:.40}, needs a word splitter that lightkern lacks")
    if path := source.find("vocab.txt"):
        tokenizer = _word_pieces(str(path), settings)
    elif (path := source.find("vocab.json")) and (merges := source.find("merges.txt")):
        tokenizer = _byte_pairs(str(path), str(merges), settings)
    else:
        raise ValueError("it has no tokenizer.json, vocab.txt, or vocab.json with merges.txt")
    added = source.json("added_tokens.json")
    tokenizer.add_tokens(sorted(added, key=added.get))
    return tokenizer.to_str()


def _word_pieces(vocabulary: str, settings: dict[str, Any]) -> Any:
    return tokenizers().BertWordPieceTokenizer(
        vocabulary,
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )


def _byte_pairs(vocabulary: str, merges: str, settings: dict[str, Any]) -> Any:
    library = tokenizers()
    tokenizer = library.ByteLevelBPETokenizer(vocabulary, merges, settings.get("add_prefix_space", False))
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", library.AddedToken("<mask>", lstrip=True)])
    ends = ((token, tokenizer.token_to_id(token)) for token in ("</s>", "<s>"))
    tokenizer.post_processor = library.processors.RobertaProcessing(*ends)
    return tokenizer


def lowercasing(definition: str) -> str:
    """The same tokenizer, on lowercased text."""
    library = tokenizers()
    tokenizer = library.Tokenizer.from_str(definition)
    later = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
    tokenizer.normalizer = library.normalizers.Sequence([library.normalizers.Lowercase(), *later])
    return tokenizer.to_str()
