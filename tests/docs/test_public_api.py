"""The public names stay available, and `help()` is enough to use each of them."""

import inspect
import re
from functools import cached_property, reduce
from pathlib import Path

import pytest

import hepmodels as hm

# The API page of release 0.1.0. Frozen: a later release adds a file of its own.
RELEASED_NAMES = Path(__file__).with_name("api_names_0.1.0.txt").read_text().split()
PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (hm, hm.onebin, hm.plot)
    for name in module.__all__
    if callable(getattr(module, name))
}
RELEASED_MEMBERS = [
    name for name in RELEASED_NAMES if inspect.isclass(PUBLIC_OBJECTS.get(name.rpartition(".")[0]))
]
SECTION_HEADER = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)


def resolve_name(dotted_name):
    return reduce(getattr, dotted_name.split(".")[1:], hm)


def parse_sections(docstring):
    _, *parts = SECTION_HEADER.split(inspect.cleandoc(docstring or ""))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def find_undocumented_parameters(item):
    """Return the parameters of `item` that have no entry in its docstring.

    A class may list them under "Attributes", and inherits the entries of its base classes.
    """
    if inspect.isclass(item) and issubclass(item, Exception):
        return set()
    documented = {"self"}
    for owner in item.__mro__ if inspect.isclass(item) else [item]:
        sections = parse_sections(owner.__doc__)
        for title in ("Parameters", "Other Parameters", "Attributes"):
            for entry in re.findall(r"^[^\s:][^:\n]*", sections.get(title, ""), re.MULTILINE):
                documented.update(re.findall(r"\w+", entry))
    names = inspect.signature(item).parameters
    return {name for name in names if not name.startswith("_")} - documented


def test_released_names_resolve():
    assert len(RELEASED_NAMES) > 150
    for name in RELEASED_NAMES:
        resolve_name(name)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_name_has_a_numpy_docstring(name):
    item = PUBLIC_OBJECTS[name]
    sections = parse_sections(item.__doc__)
    assert ">>> " in sections.get("Examples", "")
    assert find_undocumented_parameters(item) == set()
    if inspect.isfunction(item) and item.__annotations__["return"] is not None:
        assert "Returns" in sections


@pytest.mark.parametrize("name", RELEASED_MEMBERS)
def test_released_member_has_a_docstring(name):
    member = resolve_name(name)
    if isinstance(member, property | cached_property):
        assert member.__doc__
    elif inspect.isroutine(member):
        assert member.__doc__
        assert find_undocumented_parameters(member) == set()


def test_a_parameter_without_an_entry_is_reported():
    def compute_limit(model, cl, *, seed, **options):
        """Compute a limit.

        Parameters
        ----------
        model, **options
            The `cl` and `seed` here are not entries.
        """

    assert find_undocumented_parameters(compute_limit) == {"cl", "seed"}
