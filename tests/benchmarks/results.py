"""A row's result: judged, printed, and written into the table of docs/performance.md."""

import dataclasses
import re
import statistics

from .harness import ROWS, Row

SHARE_OF_LIMIT_MIN = 0.8
HEADING = f"{'row':38}{'Tailrace':>12}{'reference':>12}  {'unit':6}{'ratio':>8}{'target':>8}  reference is"
_COLUMNS = "| Row | Tailrace | Reference | Unit | Ratio | Target | Met | The reference is |"


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclasses.dataclass
class Result:
    row: Row
    runs: list = dataclasses.field(default_factory=list)
    limit: float | None = None
    error: str | None = None
    seconds: float = 0

    def median(self, side):
        return statistics.median(run[side] for run in self.runs)

    @property
    def ratio(self):
        return statistics.median(self.row.ratio(*run[:2]) for run in self.runs)

    @property
    def standing(self):
        """1 or more if the target is met."""
        if self.error:
            return 0
        near_limit = self.median(0) / self.limit / SHARE_OF_LIMIT_MIN if self.limit else 0
        return max(self.ratio / self.row.target if self.row.target else float("inf"), near_limit)

    def cells(self):
        row = self.row
        target = f"{row.target:g}" if row.target else "none"
        if self.error:
            return [row.name, "", "", row.unit, "", target, "**failed**", row.against]
        notes = [row.against]
        for label in (self.runs[0][2:] or [{}])[0]:
            notes.append(f"{label}: {figure(statistics.median(run[2][label] for run in self.runs))}")
        if self.limit:
            notes.append(f"{self.median(0) / self.limit:.0%} of the {row.limit} limit")
        verdict = "**no**" if self.standing < 1 else "yes" if self.ratio >= row.target else "at the limit"
        figures = figure(self.median(0)), figure(self.median(1)), row.unit, f"{self.ratio:.2f}"
        return [row.name, *figures, target, verdict if row.target else "", "; ".join(notes)]

    def __str__(self):
        if self.error:
            return f"{self.row.name:38}failed: {self.error}"
        name, ours, reference, unit, ratio, target, _, notes = self.cells()
        return f"{name:38}{ours:>12}{reference:>12}  {unit:6}{ratio:>8}{target:>8}  {notes}"


def by_area(rows):
    """The yardstick comes first. Within an area, rows keep the order in which they were added."""
    areas = sorted({row.area for row in rows}, key=lambda area: (area != "Yardstick", area))
    return {area: [row for row in rows if row.area == area] for area in areas}


def write_result(path, result):
    """Change one line of the page's table, and drop those of rows that no longer exist."""
    lines = {found[1]: found[0] for found in re.finditer(r"^\| (\S+) \|.*", _section(path, "rows")[1], re.MULTILINE)}
    lines[result.row.name] = f"| {' | '.join(result.cells())} |"
    table = [_COLUMNS, "|---|--:|--:|---|--:|--:|---|---|"]
    for area, rows in by_area([row for row in ROWS if row.name in lines]).items():
        table += [f"| **{area}** |{' |' * 7}", *(lines[row.name] for row in rows)]
    write_section(path, "rows", "\n".join(table))


def write_section(path, name, text):
    before, _, after = _section(path, name)
    path.write_text(f"{before}\n\n{text}\n\n{after}")


def _section(path, name):
    """The page before, between and after `<!-- name -->` and `<!-- /name -->`, which are added if it lacks them."""
    page = path.read_text() if path.exists() else ""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    if start not in page:
        page += f"{start}{end}\n"
    first, last = page.index(start) + len(start), page.index(end)
    return page[:first], page[first:last], page[last:]
