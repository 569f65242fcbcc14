"""The guide's code runs as it is printed."""

import inspect
import re
from pathlib import Path

import omega
import pytest

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/python.md").read_text()
FILES = [(ROOT / "examples/emptiest" / name).read_text() for name in ("emptiest.py", "test_emptiest.py")]
BLOCKS = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


def test_it_prints_the_examples_files():
    assert BLOCKS[:2] == FILES


# The journal needs a live cell.
@pytest.mark.parametrize("block", [it for it in BLOCKS[2:] if "omega.journal" not in it])
def test_each_other_block_runs(block, tmp_path, monkeypatch):
    (tmp_path / "scenario.yaml").write_text(re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples/emptiest")
    exec(block, {"__name__": "guide"})  # noqa: S102


def test_all_that_is_public_has_a_docstring():
    modules = (omega, omega.policy, omega.sim, omega.testing)
    items = {name: getattr(module, name) for module in modules for name in module.__all__}
    for owner, item in list(items.items()):
        if inspect.isclass(item) and not issubclass(item, Exception):
            items |= {f"{owner}.{name}": getattr(item, name) for name in dir(item) if not name.startswith("_")}
    assert len(items) > 100
    assert [name for name, item in items.items() if not item.__doc__ and name not in ("Scheduler", "Scenario")] == []
