"""A table of 48 molecules with 8 scaffolds, 2 classes and 3 sites."""

from pathlib import Path

RINGS = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CC1", "C1CCOC1", "c1ccsc1", "C1CCNC1", "C1CCC1"]
ROWS = [
    (
        f"m{8 * tail + ring}",
        "C" * tail + "O" + RINGS[ring],
        ("no", "yes")[tail % 2],
        "ABC"[tail % 3],
    )
    for tail in range(6)
    for ring in range(8)
]
CSV_TEXT = "name,structure,toxic\n" + "".join(",".join(row[:3]) + "\n" for row in ROWS)
CSV_WITH_SITES = "name,structure,toxic,lab\n" + "".join(",".join(row) + "\n" for row in ROWS)


def write_table(text, name="set.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def format_assay_table(row_count=60):
    """Return sparse assays a, b and c, a continuous value, a site and a split for each molecule."""
    rings = ("C1CC1", "c1ccccc1", "C1CCOC1", "c1ccncc1", "C1CCCCC1", "C1CCC1", "c1ccsc1")
    rows = ["smiles,a,b,c,value,site,split"]
    for index in range(row_count):
        smiles = "C" * (1 + index // len(rings)) + "C=C" + rings[index % len(rings)]
        assays = [index % 2, index % 4 // 3 if index % 3 else "", int(index % 7 < 2)]
        split = ("test", "valid", "train", "train", "train")[index % 5]
        site = "XYZ"[index % 3] if split == "train" else ""
        rows.append(",".join(map(str, [smiles, *assays, index / 7, site, split])))
    return "\n".join(rows) + "\n"
