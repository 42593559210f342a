"""Sphinx's settings for `make docs`. The source folder is the repository, so links work as is."""

project = html_title = "aiodata"
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**", "benchmarks/results.md"]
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


def setup(app):
    app.connect("autodoc-process-signature", hide_private_constructor)
