"""LaTeX as MathML, which browsers typeset with no script."""

from __future__ import annotations

import html
import itertools
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from ...codegen.display.breaking import broken

_ELEMENTS = re.compile("m(row|i|n|o|text|space|frac|sqrt|root|sub|sup|subsup|under|over|underover|table|tr|td|style)")
_ATTRIBUTES = re.compile("displaystyle|mathvariant|stretchy|fence|form|accent|movablelimits|[lr]space|width|m..size")
_WIDEST = 76  # letters
_CLOSING = (")", "]", "|")


def mathml(latex: str) -> list[str]:
    """Convert an equation to one <math> element for each term, since browsers do not break lines inside one.

    The markup is safe in a page. It has only MathML's layout elements and attributes, and all text is escaped. Long
    decimals are rounded to six figures.
    """
    terms: list[list[Element]] = []
    for row in broken(latex, _WIDEST):  # a single term may be too wide as well
        terms.append([])
        for element in _row(re.sub(r"^(\\quad)+\{\}", "", row)):
            if element.tag == "mo" and element.text in ("+", "−") and element.get("form") != "prefix":
                element.set("form", "infix")  # keep its spacing, although it now begins a row
                terms += [[]] if terms[-1] else []
            terms[-1].append(element)
    return [_markup(term) for term in terms]


def _row(latex: str) -> Element:
    from latex2mathml.converter import convert_to_element

    # The converter spells \mathrm out letter by letter, and sets a lone letter in italics. \text keeps a name whole.
    (root,) = convert_to_element(latex.replace(r"\mathrm{", r"\text{").replace(r"\!", ""), display="block")
    for element in root.iter():
        element.tag = element.tag if _ELEMENTS.fullmatch(element.tag) else "mrow"
        element.attrib = {name: value for name, value in element.attrib.items() if _ATTRIBUTES.fullmatch(name)}
        element.text = element.text and html.unescape(element.text).replace(r"\_", "_")
        if element.text == "˙":  # a velocity's dot, which the font lacks, and which would shrink out of sight
            element.text, element.attrib = ".", {"scriptlevel": "0"}
        if element.tag == "mn" and re.fullmatch(r"\d+\.\d{7,}", element.text or ""):
            element.text = np.format_float_positional(float(element.text or ""), 6, fractional=False, trim="-")
        if element.tag == "mtext" and element.text and f"_{element.text}".isidentifier():
            element.tag, element.attrib = "mi", {"mathvariant": "normal"}
    for row in root.iter("mrow"):
        for before, element in itertools.pairwise(row):
            # Browsers treat a minus as unary only at the start of a row.
            if element.text == "−" and before.tag == "mo" and before.text not in _CLOSING:
                element.set("form", "prefix")
    return root


def _markup(elements: list[Element]) -> str:
    math = Element("math", displaystyle="true")
    math.extend(elements)
    return ElementTree.tostring(math, encoding="unicode", short_empty_elements=False)
