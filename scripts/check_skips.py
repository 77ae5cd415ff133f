"""Fails if the JUnit reports of pytest or ctest show a skip that tests/expected_skips.txt does not expect."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

EXPECTED = Path(__file__).parents[1] / "tests/expected_skips.txt"

# cmocka reports each skipped test in its output, and the program still passes.
CMOCKA_SKIP = re.compile(r"^\[  SKIPPED \] (\w+)$", re.MULTILINE)


def skips_in(report: Path) -> Iterator[str]:
    """Gives each skip as "TEST: REASON"."""
    cases = list(ElementTree.parse(report).iter("testcase"))
    if not cases:
        sys.exit(f"{report} holds no test")
    for case in cases:
        # ctest gives the test's name as its class too.
        name = ".".join(dict.fromkeys(filter(None, [case.get("classname"), case.get("name")])))
        output, skipped = case.findtext("system-out", ""), case.find("skipped")
        if skipped is not None:
            message = skipped.get("message", "")
            reason = output if message.startswith("SKIP_RETURN_CODE") else message
            yield f"{name}: {' '.join(reason.split())}"
        elif case.get("status") == "disabled":
            yield f"{name}: disabled"
        yield from (f"{name}: {test}" for test in dict.fromkeys(CMOCKA_SKIP.findall(output)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs="+", metavar="REPORT.xml")
    arguments = parser.parse_args()
    expected = [line for line in EXPECTED.read_text().splitlines() if line and not line.startswith("#")]
    skips = [skip for report in arguments.reports for skip in skips_in(report)]
    unexpected = [skip for skip in skips if not any(re.search(line, skip) for line in expected)]
    for skip in unexpected:
        print(f"unexpected skip: {skip}")
    print(f"{len(skips)} skips, of which {len(unexpected)} are not in tests/{EXPECTED.name}")
    return 1 if unexpected else 0


if __name__ == "__main__":
    sys.exit(main())
