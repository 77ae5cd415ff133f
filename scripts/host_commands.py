"""Copies a compilation database without nvcc's commands and with each file once, and prints the files."""

import json
import sys
from pathlib import Path


def main(source: Path, target: Path) -> None:
    entries = json.loads(source.read_text())
    by_file = {entry["file"]: entry for entry in entries if "nvcc" not in entry["command"].split()[0]}
    target.write_text(json.dumps(list(by_file.values())))
    print(*by_file, sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
