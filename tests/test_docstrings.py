"""`help()` on any public name gives its arguments and its result."""

import dataclasses
import functools
import inspect
import pydoc
import re

import sympy as sp

import dynamold as dm
from dynamold.analysis import FixedPoints, SlowPoints, Uncertainty
from dynamold.dsl.connections import Connection, End
from dynamold.dsl.events import Event
from dynamold.dsl.groups import Inputs, Layer, Units, Variable
from dynamold.runtime.execution.objective import CEntry, Objective
from dynamold.runtime.execution.run_derivatives import Cotangents

# Users get these from other calls. They have no public name, but their members are public.
UNNAMED = (CEntry, Connection, Cotangents, End, Event, Inputs, Layer, Objective, Units, Variable)
# Users never construct these, so their arguments need no documentation.
RESULTS = (*UNNAMED, dm.Derivatives, dm.Model, dm.Sweep, FixedPoints, SlowPoints, Uncertainty)


def exported(module):
    """The functions and classes of a public module, and of the public modules within it."""
    for name in dir(dm) if module is dm else module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from exported(thing)
        elif callable(thing) and thing.__module__.startswith("dynamold"):  # dm.expm1 and dm.log1p are SymPy's own
            yield thing


def members(kind):
    """The public methods and properties of a class, less those that it inherits from another library."""
    if issubclass(kind, sp.Function):  # its methods are hooks for SymPy
        return
    for name in (name for name in dir(kind) if not name.startswith("_")):
        member = inspect.getattr_static(kind, name)
        owner = next(base for base in kind.__mro__ if name in vars(base))
        if owner.__module__.startswith("dynamold"):
            if isinstance(member, property | functools.cached_property):
                yield f"{owner.__name__}.{name}", member
            elif inspect.isroutine(member) and not inspect.ismethoddescriptor(getattr(kind, name)):
                yield f"{owner.__name__}.{name}", getattr(kind, name)


def documented(doc, heading):
    """The names that begin the entries under this heading."""
    sections = re.findall(rf"^{heading}:\n((?:    .*\n|\n)+)", doc + "\n", re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(re.findall(r"^    (\*{0,2}\w[\w, ]*):", "".join(sections), re.MULTILINE))))


def omissions(thing):
    """What the docstring leaves out."""
    doc = inspect.cleandoc(thing.__doc__ or "")
    if not doc or (inspect.isclass(thing) and doc.startswith(f"{thing.__name__}(")):  # a dataclass writes that one
        return ["a docstring"]
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, BaseException)):
        return []
    if thing in RESULTS and not dataclasses.is_dataclass(thing):
        return []
    if isinstance(thing, sp.FunctionClass):  # its signature is SymPy's (*args)
        return [heading for heading in ("Args:", "Returns:") if heading not in doc]
    signature = inspect.signature(thing)
    known = documented(doc, "Args") | {"self"}
    for base in getattr(thing, "__mro__", ()):  # a result documents its fields as attributes, which it may inherit
        known |= documented(inspect.cleandoc(base.__doc__ or ""), "Attributes")
    missing = [name for name in signature.parameters if not name.startswith("_") and name not in known]
    returns = inspect.isroutine(thing) and signature.return_annotation not in ("None", None, "NoReturn")
    return missing + ["Returns:"] * (returns and "\nReturns:\n" not in doc)


def test_every_public_name_documents_its_arguments_and_its_result():
    things = {thing.__name__ + f" of {thing.__module__}": thing for thing in (*exported(dm), *UNNAMED)}
    things |= {name: member for kind in things.values() if inspect.isclass(kind) for name, member in members(kind)}
    assert {"Model.simulate", "Trials.read", "Trials.times", "Declaration.connect"} <= things.keys()
    assert {name: missing for name, thing in things.items() if (missing := omissions(thing))} == {}


def test_help_on_the_package_shows_the_names_that_are_imported_lazily():
    page = pydoc.plain(pydoc.render_doc(dm))
    assert "class Trials(" in page and "train_many(" in page
