import json

import pytest

TASK = {"id": "a", "prompt": "Fix café.", "files": {"a.py": "x = 1\n"}, "tests": {"test_a.py": "def test(): 0"}}


@pytest.fixture
def write(tmp_path):
    """Saves text, bytes or a dict, as a line of JSON, and gives the path."""

    def save(name, content):
        content = json.dumps(content) + "\n" if isinstance(content, dict) else content
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def task():
    return dict(TASK)
