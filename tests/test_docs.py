"""The Python blocks of the README and of each page run, in order, in an empty folder.

`<!-- slow -->` just before a block leaves it to the slow tests. `<!-- not run: reason -->` only compiles it.
"""

import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_PAGES = [path for pattern in ("C*.md", "docs/*/*.md", "examples/*/*.md") for path in sorted(ROOT.glob(pattern))]
BLOCK = re.compile(r"^(?: *<!-- (slow|not run: [^\n]+) -->\n+)? *```(?:python|py)\n(.*?)^ *```", re.M | re.S)


def blocks(page):
    """Each block's mark, and its code with the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        yield match[1], compile(source, str(page), "exec")


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page, slow=False):
        module = types.ModuleType("page")
        monkeypatch.setitem(sys.modules, "page", module)  # so that its classes can be pickled
        for mark, code in blocks(page):
            if mark is None or (slow and mark == "slow"):
                exec(code, vars(module))
        return module

    return run


def runs():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        if BLOCK.search(text):
            yield pytest.param(page, False, id=page.name)
        if any(mark == "slow" for mark, _ in BLOCK.findall(text)):
            yield pytest.param(page, True, id=f"{page.name}-slow", marks=pytest.mark.slow)


@pytest.mark.parametrize(("page", "slow"), list(runs()))
def test_the_page_runs(run_page, page, slow):
    run_page(page, slow)


def test_the_new_kernel_works_on_every_backend(run_page, device):
    run_page(ROOT / "docs" / "adding-a-kernel.md").check(device)


def test_marks_are_obeyed_and_a_wrong_block_fails(run_page, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 1\n```\n<!-- not run: needs a GPU -->\n```python\nx = 2\n```\n"
        "- A list:\n  ```python\n  x += 10\n  ```\n<!-- slow -->\n```python\nx / 0\n```\n"
    )
    assert run_page(page).x == 11
    with pytest.raises(ZeroDivisionError):
        run_page(page, slow=True)


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for file, heading in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        assert (target := page.parent / file if file else page).exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], file
