"""Collect a report's text, tables and figures in sections, and render them as one HTML page."""

from base64 import b64encode
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from svmselect.io.delimited import format_csv
from svmselect.report.style import render_svg
from svmselect.storage.journal import write_atomically

MAX_WIDTH_INCHES = 7.0  # A journal's full text width.
MAX_EMBEDDED_BYTES = 3_000_000


@dataclass
class Section:
    """A sequence of headings, paragraphs, figures and tables, whose files share one directory."""

    title: str
    output_directory: Path
    written_paths: list[str]  # Shared by all the sections of a report.
    subdirectory: str = ""
    omitted_figures: Collection[str] = ()
    blocks: list[dict[str, Any]] = field(default_factory=list)  # The template's input.

    def _get_relative_path(self, file_name: str) -> str:
        return Path(self.subdirectory, file_name).as_posix()

    def write_file(self, file_name: str, content: bytes) -> str:
        """Write `content` in the section's directory, and return `file_name`."""
        relative_path = self._get_relative_path(file_name)
        path = self.output_directory / relative_path
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, content, fsync=False)  # A report can be regenerated after a crash.
        self.written_paths.append(relative_path)
        return file_name

    def save_table(self, name: str, table: pd.DataFrame) -> str:
        text = format_csv(table)
        # The byte-order mark makes spreadsheets decode the names as UTF-8.
        return self.write_file(f"{name}.csv", text.encode("ascii" if text.isascii() else "utf-8-sig"))

    def _add_block(self, kind: str, text: str, file_names: Iterable[str] = (), **fields: Any) -> None:
        paths = list(map(self._get_relative_path, file_names))
        self.blocks.append({"kind": kind, "text": text, "paths": paths, **fields})

    def add_heading(self, text: str) -> None:
        self._add_block("heading", text)

    def add_text(self, text: str, *file_names: str) -> None:
        self._add_block("text", text, file_names)

    def add_summary_rows(self, summary_rows: list[tuple[str, str]]) -> None:
        self._add_block("summary_rows", "", lines=summary_rows)

    def add_table(self, table: pd.DataFrame, caption: str, *file_names: str) -> None:
        rows = table.to_numpy(object, na_value="")
        self._add_block("table", caption, file_names, header=list(table), rows=rows)

    def add_figure(
        self,
        name: str,
        height_inches: float,
        plot: Callable[[Any], Any],
        caption: str | None,
        *file_names: str,
        width_inches: float = MAX_WIDTH_INCHES,
    ) -> list[str]:
        """Save the figure, and embed it if it has a `caption`. Return the names of the files written."""
        if name in self.omitted_figures:
            return []
        width_inches = min(width_inches, MAX_WIDTH_INCHES)
        svg = render_svg(plot, width_inches, height_inches)
        svg_name = self.write_file(f"{name}.svg", svg)
        if caption:
            width_percent = round(100 * width_inches / MAX_WIDTH_INCHES)
            base64_svg = b64encode(svg).decode()
            self._add_block("figure", caption, [svg_name, *file_names], width=width_percent, data=base64_svg)
        return [svg_name]


def _limit_embedded_figures(sections: list[Section]) -> None:
    """Embed each section's first figures, and only link to those beyond MAX_EMBEDDED_BYTES."""
    figures = [[block for block in section.blocks if block["kind"] == "figure"] for section in sections]
    byte_count = 0
    for block in filter(None, chain(*zip_longest(*figures))):
        byte_count += len(block["data"])
        if byte_count > MAX_EMBEDDED_BYTES:
            block["data"] = ""


def write_page(
    title: str, conclusion: str, sections: list[Section], manifest: dict[str, Any], methods: list[str]
) -> None:
    _limit_embedded_figures(sections)
    source = f"Data: {manifest['source']}; {manifest['contents']}. {' '.join(manifest['notes'])}"
    paragraphs = [source, *methods, f"Software: {manifest['software']}."]
    loader = PackageLoader("svmselect.report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = templates.get_template("page.html")
    page = template.render(title=title, conclusion=conclusion, sections=sections, methods=paragraphs)
    sections[0].write_file("report.html", page.encode())
