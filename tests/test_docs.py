"""The `python` blocks of each page run in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import complaints

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNER = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if (top_level := eval(code, {"__name__": "__main__"})) is not None:
    asyncio.run(top_level)
"""


def program(page):
    """The page with all but its code blanked out, so that line numbers hold."""
    parts = re.split(r"(?ms)^```python$(.*?)^```$", page.read_text())
    return "".join(part if n % 2 else "\n" * part.count("\n") for n, part in enumerate(parts))


WITH_CODE = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.parent != ROOT))
    for page in PAGES
    if program(page).strip()
]


@pytest.mark.parametrize("page", WITH_CODE)
def test_the_code_runs(page, tmp_path):
    if needed := re.search(r"(?m)^(?:import|from) (?:aiodata.connectors.)?(torch)", program(page)):
        pytest.importorskip(needed[1])
    command = [sys.executable, "-c", RUNNER, page]
    done = subprocess.run(
        command, input=program(page), cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Warning: " not in complaints(done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []
