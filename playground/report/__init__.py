"""Plots, the HTML report and notebook views."""

from pathlib import Path


def write_report(folder: str | Path) -> Path:
    return Path(folder) / "report.html"
