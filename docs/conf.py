"""Sphinx's settings for `make docs`. The source folder is the repository, so links work as is."""

import sys

from sphinx.pycode import ModuleAnalyzer

from aiodata import Dataset

project = html_title = "aiodata"
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**", "benchmarks/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 3
default_role = "code"

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True


def hide_private_constructor(app, what, name, obj, options, signature, returns):
    """Users never call `Dataset(_node)` and the like."""
    return ("", None) if what == "class" and (signature or "").startswith("(_") else None


FAMILIES = ["_elementwise", "_order", "_batching", "_nesting", "_stateful", "_pace", "_running"]


def analyzed(module):
    analyzer = ModuleAnalyzer.for_module(f"aiodata.{module}")
    analyzer.analyze()
    return analyzer


def show_dataset_as_one_class():
    """Autodoc leaves inherited methods out, or else lists them by the alphabet."""
    order = analyzed("dataset").tagorder
    for family in FAMILIES:
        sys.modules[f"aiodata.dataset.{family}"].Dataset = Dataset  # for the annotations
        for path in analyzed(f"dataset.{family}").tagorder:
            if hasattr(Dataset, method := path.partition(".")[2]):
                setattr(Dataset, method, getattr(Dataset, method))
                order[f"Dataset.{method}"] = max(order.values()) + 1
    order["Dataset.apply"] = order["Dataset.transform"] + 0.5


def hide_overloads():
    """Autodoc would show them in place of the signature that has the arguments' defaults."""
    for module in ("dataset", "readers._lines", "readers._records", "readers._tables"):
        analyzed(module).overloads.clear()


def setup(app):
    show_dataset_as_one_class()
    hide_overloads()
    app.connect("autodoc-process-signature", hide_private_constructor)
