import repscope as rs


def run() -> None:
    """List the similarity measures: what each is, its range, and what it ignores."""
    for name, row in rs.list_measures().iterrows():
        ignored = [kind for kind in ("rotation", "scale", "invertible") if row[kind]]
        facts = [
            f"{row.range}, {row.alike} is alike",
            "symmetric" if row.symmetric else "asymmetric",
            f"ignores: {', '.join(ignored) or 'none of rotation and scale'}",
            row.citation,
        ]
        print(f"{name:<21} {row.summary}\n{'':<21} {'; '.join(facts)}")
