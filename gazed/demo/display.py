"""Terminal rendering that the demos share: a map drawn as a grid of characters."""

from rich.panel import Panel
from rich.text import Text

PRINT_INTERVAL_S = 0.5  # between lines of output when stdout is not a terminal
REDRAW_RATE_HZ = 15
CELL_ASPECT_RATIO = 2.0  # the height of a character cell divided by its width
BORDER_COLUMN_COUNT = 2
MAX_COLUMN_COUNT = 96
MIN_ROW_COUNT = 3
TRUTH_MARKER = ("+", "bold yellow")
EXIT_HINT = Text("Press Ctrl-C to exit.", "dim")

CellIndex = tuple[int, int]  # row and column
CharacterGrid = dict[CellIndex, tuple[str, str]]  # the character and Rich style of each non-empty cell


def compute_max_column_count(terminal_width: int) -> int:
    return max(min(terminal_width - BORDER_COLUMN_COUNT, MAX_COLUMN_COUNT), 1)


def compute_row_count(aspect_ratio: float, terminal_width: int, max_row_count: int) -> int:
    """Return the row count of the largest map that fits `terminal_width`.

    `aspect_ratio` is the mapped area's width / height.
    """
    row_count = compute_max_column_count(terminal_width) / (CELL_ASPECT_RATIO * aspect_ratio)
    return max(int(min(row_count, max_row_count)), MIN_ROW_COUNT)


def render_map_panel(grid: CharacterGrid, row_count: int, column_count: int, title: str, legend: str) -> Panel:
    """Render `grid` inside a border. Cells beyond `row_count` or `column_count` are omitted."""
    lines = (
        Text.assemble(*(grid.get((row, column), " ") for column in range(column_count))) for row in range(row_count)
    )
    map_text = Text("\n", no_wrap=True).join(lines)
    return Panel(map_text, title=title, subtitle=legend, width=column_count + BORDER_COLUMN_COUNT, padding=0)
