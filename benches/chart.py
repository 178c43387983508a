"""Draws each figure as a share of its bound, so that one axis serves them all."""

from html import escape

from figure import Figure

WIDTH, MARGIN, ROW_HEIGHT, TOP = 760, 16, 46, 52
# Where a bar that just keeps its bound ends, and where any bar is cut off.
BOUND, LONGEST = 440, 560
# The chart brings its own background, so its text reads well whatever the page's colour is.
STYLE = """
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .paper { fill: #ffffff } .holds { fill: #2f81f7 } .missed { fill: #d1600f }
  line { stroke: #1f2328 } .bound { stroke-dasharray: 3 3 }
  @media (prefers-color-scheme: dark) {
    text { fill: #e6edf3 } line { stroke: #e6edf3 } .paper { fill: #0d1117 }
  }
"""


def draw(figures: list[Figure]) -> str:
    height = TOP + ROW_HEIGHT * len(figures)
    title = "Each result as a share of what it must reach (dashed). Shorter is better."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{title}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="paper" width="{WIDTH}" height="{height}" rx="6"/>',
        f'<text x="{MARGIN}" y="24" style="font-weight: 600">{title}</text>',
    ]
    for position, figure in enumerate(figures):
        parts += bar(figure, TOP + ROW_HEIGHT * position)
    return "\n".join([*parts, "</svg>\n"])


def bar(figure: Figure, top: int) -> list[str]:
    def x(value: float) -> float:
        return round(MARGIN + min(value / figure.must * BOUND, LONGEST), 1)

    label = f"{figure.work}, against {figure.peer}" if figure.peer else figure.work
    low, high = figure.spread
    result = f"{figure.spell(figure.value)} (bound {figure.spell(figure.must)})"
    kind, bound = "holds" if figure.holds else "missed", MARGIN + BOUND
    return [
        f'<text x="{MARGIN}" y="{top}">{escape(label.replace("`", ""))}</text>',
        f'<rect class="{kind}" x="{MARGIN}" y="{top + 7}" height="14" '
        f'width="{max(x(figure.value) - MARGIN, 1):.1f}"/>',
        f'<line x1="{x(low)}" x2="{x(high)}" y1="{top + 14}" y2="{top + 14}"/>',
        f'<line class="bound" x1="{bound}" x2="{bound}" y1="{top + 4}" y2="{top + 25}"/>',
        f'<text x="{max(x(high), bound) + 8}" y="{top + 19}">{escape(result)}</text>',
    ]
