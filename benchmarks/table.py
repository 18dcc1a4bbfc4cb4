"""Prints results as the Markdown that docs/performance.md shows."""


def show(title, columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    print(
        f"\n### {title}\n",
        *("| " + " | ".join(map(str, line)) + " |" for line in lines),
        sep="\n",
        flush=True,
    )


def seconds(value):
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.2f} s"
