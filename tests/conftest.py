import json
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from svmselect.cli.main import run_command

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command in an empty directory. String arguments are split at spaces."""
    monkeypatch.chdir(tmp_path)

    def run_in_process(*parts):
        status = run_command(
            [word for part in parts for word in (part.split() if isinstance(part, str) else [str(part)])]
        )
        out, err = capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, err=err, json=json.loads(out) if out.startswith("{") else None
        )

    return run_in_process


@pytest.fixture
def write_csv(tmp_path):
    def write_table(X, y, name="data.csv", names=None, **extra_columns):
        frame = pd.DataFrame(X, columns=names or [f"m{i}" for i in range(X.shape[1])])
        frame.assign(label=y, **extra_columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write_table


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text, or a DataFrame as CSV, and returns the path."""

    def write_content(content, name="t.csv"):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write_content
