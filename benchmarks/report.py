"""The Markdown tables that the benchmarks print."""


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def format_speedup(seconds, peer_seconds):
    return f"{peer_seconds / seconds:.1f}x"


def format_milliseconds(seconds):
    decimal_count = 1 if seconds < 0.02 else 0
    return f"{1000 * seconds:,.{decimal_count}f}"


def format_shape(shape):
    return f"{shape[0]:,} x {shape[1]:,}"
