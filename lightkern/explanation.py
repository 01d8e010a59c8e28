"""Each word's share of one decision: as data, as colour in a terminal, and as HTML in a notebook."""

import html
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightkern.text.display import aligned, printable, shown_label

WORDS_LISTED = 10
CHARACTERS_SHOWN = 20_000
# From faint to strong. Blue and orange look different to colour-blind readers too.
_TERMINAL_FOR, _TERMINAL_AGAINST = (195, 153, 117, 75), (230, 223, 215, 208)
_HTML_FOR, _HTML_AGAINST = "66,146,255", "255,135,0"


class Word(NamedTuple):
    text: str  # as it is written, at [start:stop] of the whole text
    start: int
    stop: int
    share: float  # of the logit: above 0 for the label, below 0 against it


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why a text gets `probability` for `label`. Print it, show it in a notebook, or read its fields."""

    text: str
    label: Any
    probability: float
    logit: float  # calibrated; with one label a text, less the mean of all the classes' logits
    bias: float  # the logit of an empty text
    words: list[Word]
    additive: bool  # whether the shares and the bias add up to the logit; else a share is lost with its word alone

    def strongest(self, k: int = WORDS_LISTED) -> list[Word]:
        """The `k` words with the largest shares, for or against."""
        return sorted(self.words, key=lambda word: -abs(word.share))[:k]

    def to_dict(self) -> dict[str, Any]:
        """Plain values that `json.dumps` takes."""
        return vars(self) | {"words": [word._asdict() for word in self.words]}

    def headline(self) -> str:
        figures = f"probability {self.probability:.4f}, logit {self.logit:+.3f}, bias {self.bias:+.3f}"
        return f"{shown_label(self.label)}: {figures}"

    def to_text(self, color: bool = False) -> str:
        """The headline, the text, and the strongest words. `color` adds a terminal's escape codes."""
        parts = []
        for part, _, strength in self._parts():
            shades = _TERMINAL_FOR if strength > 0 else _TERMINAL_AGAINST
            level = round(abs(strength) * len(shades)) if color else 0
            parts.append(f"\x1b[38;5;16;48;5;{shades[level - 1]}m{part}\x1b[0m" if level else part)
        rows = [[f"  {printable(word.text, 50)}", f"{word.share:+.3f}"] for word in self.strongest()]
        return "\n".join([self.headline(), "".join(parts), *(aligned(rows) if rows else [])])

    def to_html(self) -> str:
        """A fragment, with the text and the label escaped. Pointing at a word shows its share."""
        parts = []
        for part, share, strength in self._parts():
            style = f"background:rgba({_HTML_FOR if strength > 0 else _HTML_AGAINST},{0.7 * abs(strength):.2f})"
            escaped = html.escape(part)
            parts.append(escaped if share is None else f'<span style="{style}" title="{share:+.3f}">{escaped}</span>')
        # The classes keep a notebook from reading "$5 or $6" as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.headline())}</b></p>'
            f'<p dir="auto">{"".join(parts)}</p></div>'
        )

    def __str__(self) -> str:
        return self.to_text(color=sys.stdout is not None and sys.stdout.isatty() and not os.environ.get("NO_COLOR"))

    def __repr__(self) -> str:
        words = ", ".join(f"{printable(word.text, 50)} {word.share:+.2f}" for word in self.strongest(5))
        return f"<Explanation of {self.headline()}; {words or 'no words'}>"

    def _repr_html_(self) -> str:
        return self.to_html()

    def _parts(self) -> Iterator[tuple[str, float | None, float]]:
        """The words and what lies between them, fit to be shown; each with its share, and that over the largest."""
        largest, end = max((abs(word.share) for word in self.words), default=0) or 1, 0
        for word in self.words:
            if word.stop > CHARACTERS_SHOWN:
                yield f" ... and {len(self.text) - end:,} more characters", None, 0
                return
            yield _on_one_line(self.text[end : word.start]), None, 0
            yield _on_one_line(word.text), word.share, word.share / largest
            end = word.stop
        yield _on_one_line(self.text[end:]), None, 0


def _on_one_line(text: str) -> str:
    return printable(re.sub(r"\s+", " ", text), CHARACTERS_SHOWN)
