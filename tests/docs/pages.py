"""Runs the code on a page of the manual, and checks what the page quotes.

A page quotes the output of its code in two ways:

- A comment at the end of a `print(...)` line is what that line prints.
- A block fenced as `output` is what the Python block before it prints.

A quotation may round numbers and change white space, and `...` stands for anything that it leaves out.

A Python block that begins with `# From <path>` is an excerpt of that file, and is not run. A line of `...` stands for
the lines that it leaves out.
"""

import importlib.util
import inspect
import io
import re
import textwrap
from decimal import Decimal

from project import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXTRAS = ("jax", "torch")  # a block that needs one imports it, and no other block builds on that block
NUMBER = r"-?\d+(?:\.(?!\.)\d*)?(?:e[-+]?\d+)?"
EXCERPT = re.compile(r"# From (\S+)\n")


def agrees(quoted, printed):
    """Whether `quoted` is `printed`, but for rounding, white space and the parts that `...` leaves out."""
    wanted, found = (re.findall(rf"\.\.\.|{NUMBER}|\w+|\S", text) for text in (quoted, printed))
    places = {0}  # how many of the printed tokens the quotation so far can account for
    for token in wanted:
        if token == "..." and places:
            places = set(range(min(places), len(found) + 1))
        else:
            places = {place + 1 for place in places if place < len(found) and same_token(token, found[place])}
    return len(found) in places


def same_token(quoted, printed):
    if not (re.fullmatch(NUMBER, quoted) and re.fullmatch(NUMBER, printed)):
        return quoted == printed
    last_digit = 10.0 ** Decimal(quoted).as_tuple().exponent
    return abs(float(quoted) - float(printed)) <= 0.6 * last_digit  # over a half, since CPUs round differently


def run_block(code, name, namespace):
    """Runs the code, and returns the line number and the text of each of its calls of `print`."""
    calls = []

    def record(*values, **options):
        print(*values, **options, file=(text := io.StringIO()))
        calls.append((inspect.currentframe().f_back.f_lineno, text.getvalue()))

    namespace["print"] = record
    exec(compile(code, name, "exec"), namespace)
    return calls


def run_page(page):
    """Runs the Python blocks in order and checks their quotations. Returns the extras for which it skipped a block."""
    missing = [name for name in EXTRAS if importlib.util.find_spec(name) is None]
    namespace, lacking, quotations, calls = {"__name__": "__docs__"}, set(), [], []
    blocks = re.findall(r"^```(python|output)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    for number, (language, block) in enumerate(blocks, 1):
        if language == "output":
            if calls is not None:
                quotations.append((block, "".join(text for _, text in calls)))
        elif lacks := {name for name in missing if re.search(rf"^(import|from) {name}\b", block, re.MULTILINE)}:
            lacking, calls = lacking | lacks, None
        elif not EXCERPT.match(block):
            calls = run_block(block, f"{page.name}, block {number}", namespace)
            for line, code in enumerate(block.splitlines(), 1):
                if comment := re.fullmatch(r"\s*print\(.*\)  # (.*)", code):
                    quotations.append((comment[1], "".join(text for at, text in calls if at == line)))
    wrong = [f"It quotes\n{quoted}\nbut prints\n{text}" for quoted, text in quotations if not agrees(quoted, text)]
    assert not wrong, f"{page.name} misquotes its code.\n" + "\n".join(wrong)
    return lacking


def is_excerpt_of(excerpt, source):
    """Whether the excerpt's pieces are whole lines of the source, in order. Each may have lost its indentation."""
    lines, start = source.splitlines(), 0
    for piece in re.split(r"^\.\.\.$", excerpt, flags=re.MULTILINE):
        piece = piece.strip("\n")
        size = len(piece.splitlines())
        ends = range(start + size, len(lines) + 1)
        start = next((end for end in ends if textwrap.dedent("\n".join(lines[end - size : end])) == piece), None)
        if start is None:
            return False
    return True
