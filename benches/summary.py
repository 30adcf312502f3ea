"""Prints the last figure for each target, and draws them in target/bench-results/chart.svg."""

import math
import sys
from html import escape

from targets import ALL, RESULTS, Target

WIDTH, ROW, TOP, AXIS, DOUBLING = 860, 26, 44, 440, 62
COLOURS = {"aim": "#1a7f37", "must": "#0969da"}
MISSED = "#cf222e"


def place(target: Target, figure: float) -> float:
    """The bound that must hold is on the axis, and better is to its right."""
    margin = math.log2(max(figure, 1e-9) / target.must) * (1 if target.more_is_better else -1)
    return AXIS + DOUBLING * min(max(margin, -1), 5.5)


def bar(target: Target, figure: float, y: int) -> str:
    end = place(target, figure)
    aim = None if target.aim is None else place(target, target.aim)
    colour = COLOURS.get(target.verdict(figure), MISSED)
    return (
        f'<text x="{AXIS - 12}" y="{y + 12}" text-anchor="end">{escape(target.work.replace("`", ""))}</text>'
        f'<rect x="{min(AXIS, end):.0f}" y="{y}" width="{abs(end - AXIS):.0f}" height="16" fill="{colour}"/>'
        + ("" if aim is None else f'<path d="M{aim:.0f} {y - 3}v22" stroke="#1f2328" stroke-width="2"/>')
        + f'<text x="{max(end, aim or AXIS) + 8:.0f}" y="{y + 12}">{target.show(figure)}</text>'
    )


def chart(figures: dict[Target, float]) -> str:
    height = TOP + ROW * len(figures) + 30
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{AXIS}" y="{height - 10}">Times better than the must. A tick marks the aim.</text>',
    ]
    for power in range(6):
        x, label = AXIS + DOUBLING * power, f"{2**power}x" if power else "must"
        lines.append(f'<path d="M{x} 32V{height - 30}" stroke="#d0d7de"/>')
        lines.append(f'<text x="{x}" y="24" text-anchor="middle">{label}</text>')
    lines += [bar(target, figure, TOP + ROW * row) for row, (target, figure) in enumerate(figures.items())]
    return "\n".join([*lines, "</svg>\n"])


def main() -> None:
    figures = {target: figure for target in ALL if (figure := target.figure()) is not None}
    print("\n| Work | Measured | Must | Aim | Reached |\n|---|---|---|---|---|")
    for target, figure in figures.items():
        bounds = " | ".join(map(target.show, (figure, target.must, target.aim)))
        print(f"| {target.work} | {bounds} | {target.verdict(figure)} |")
    if figures:
        (RESULTS / "chart.svg").write_text(chart(figures))
    if not all(target.reaches(figure, target.must) for target, figure in figures.items()):
        sys.exit("error: a must was missed")


if __name__ == "__main__":
    main()
