"""A run's results as plain text."""

import pandas as pd

from svmselect.report import tables, wording
from svmselect.results.result import SelectionResult
from svmselect.validation.assessment import Assessment

LABEL_WIDTH = 19
MAX_PRINTED_CLASSES = 10
MAX_PRINTED_SIZES = 8


def _format_summary_rows(summary_rows: wording.Facts) -> list[str]:
    return [f"  {label + ':' if label else '':{LABEL_WIDTH - 1}} {text}" for label, text in summary_rows]


def _format_table(heading: str, table: pd.DataFrame) -> list[str]:
    rows = [list(table.columns), *table.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    return ["", f"  {heading}", *(f"    {line}".rstrip() for line in lines)]


def _format_assessment(heading: str, assessment: Assessment) -> list[str]:
    if not 0 < len(assessment.target.class_labels) <= MAX_PRINTED_CLASSES:
        return []
    lines = _format_table(heading, tables.format_confusion(assessment))
    if assessment.target.is_binary:
        lines += [
            f"  {line}" for line in _format_summary_rows(wording.list_clinical_summary_rows(assessment))
        ]
    return lines


def _format_details(result: SelectionResult) -> list[str]:
    lines = []
    if result.ratios is not None:
        ratio_name = str(result.selector.learner.ratio_name)
        table = tables.format_ratios(tables.tabulate_ratios(result), ratio_name)
        lines += _format_table(f"{ratio_name.capitalize()}s:", table)
        lines += [f"    {note}" for note in tables.list_ratio_notes(result)]
    if nested := result.nested:
        heading = f"Held-out rows{wording.format_repeat_mean(nested.assessment)}:"
        lines += _format_assessment(heading, nested.assessment)
    if result.test and result.test_predictions:
        lines += _format_assessment(f"Rows of {result.test_predictions.file_name}:", result.test)
    if len(panels := tables.list_panels(result)) > 1:
        table = tables.format_panels(panels, result.metric).head(
            max(MAX_PRINTED_SIZES, len(result.features) + 1)
        )
        lines += _format_table(
            "The panel of each size (* is the model's; adopt another with --panel-size):", table
        )
        if result.nested and getattr(result.selector, "panel_size", None) is None:
            lines.append(f"    {wording.SIZE_CHOICE_NOTE}")
    return lines


def format_results(results: list[SelectionResult]) -> str:
    lines = []
    for result in results:
        lines += ["", wording.format_title(result), *_format_summary_rows(wording.list_summary_rows(result))]
        if len(results) == 1:
            lines += _format_details(result)
        if result.landscape and not result.selected.shortlist:
            lines += [""] * (len(results) == 1) + _format_summary_rows(
                wording.list_landscape_summary_rows(result.landscape)
            )
    return "\n".join([*lines, "", wording.format_conclusion(results)])
