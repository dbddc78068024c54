"""Regenerate the result tables in Markdown pages from per-seed data.

    python -m asa_garage.experiments.results_page data/results docs/results*.md

A table goes between `<!-- KIND STUDY -->` and `<!-- end -->`. KIND is verdicts, claims or arms.
"""

import re
from pathlib import Path

import typer

from asa_garage.experiments.reproduce import list_setups
from asa_garage.experiments.studies import STUDIES
from asa_garage.experiments.study import Study
from asa_garage.experiments.study_report import (
    build_arms_table,
    build_claims_table,
    build_verdicts_table,
)
from asa_garage.report.tables import Table
from asa_garage.storage.atomic import write_bytes

_BLOCK_PATTERN = re.compile(
    r"(<!-- (verdicts|claims|arms) ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL
)


def update_tables(markdown: str, results_directory: Path) -> str:
    """Return `markdown` with each marked block regenerated from `results_directory`'s CSV files."""

    def render_block(match: re.Match[str]) -> str:
        start_marker, kind, study_name, end_marker = match.groups()
        study = STUDIES[study_name]
        if kind == "arms":
            text = _format_arms_tables(study, results_directory)
        else:
            build_table = build_verdicts_table if kind == "verdicts" else build_claims_table
            text = _format_markdown_table(build_table(study, results_directory))
        return f"{start_marker}\n{text}\n{end_marker}"

    return _BLOCK_PATTERN.sub(render_block, markdown)


def _format_arms_tables(study: Study, results_directory: Path) -> str:
    blocks = []
    for setup in list_setups(study):
        heading = f"{setup.task}, `{setup.preset}` preset"
        if not (table := build_arms_table(study, setup, results_directory)):
            blocks.append(f"**{heading}:** not measured.\n")
            continue
        measured = {row[0] for row in table.rows}
        missing = [arm.name for arm in study.build_arms(setup.task) if arm.name not in measured]
        suffix = f" Not measured: {', '.join(missing)}." if missing else ""
        blocks.append(f"**{heading}.**{suffix}\n\n{_format_markdown_table(table)}")
    return "\n".join(blocks)


def _format_markdown_table(table: Table) -> str:
    alignments = [
        "---" if column < table.text_columns else "---:" for column in range(len(table.headings))
    ]
    rows = [[re.sub(r"([|<\\])", r"\\\1", cell) for cell in row] for row in table.rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in (table.headings, alignments, *rows))


def main(results_directory: Path, pages: list[Path]) -> None:
    """Rewrite the marked tables of PAGES in place, from the CSV files in RESULTS_DIRECTORY."""
    for page in pages:
        markdown = update_tables(page.read_text(encoding="utf-8"), results_directory)
        write_bytes(page, markdown.encode())


if __name__ == "__main__":
    typer.run(main)
