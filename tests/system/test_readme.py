"""The README's C sample builds with the README's command, and runs."""

import re

from tests.support.daemon import Daemon
from tests.support.settings import BUILD, ROOT
from tests.system.tools import need, run


def test_the_c_sample_builds_and_runs(folder, monkeypatch):
    readme = (ROOT / "README.md").read_text()
    source = re.search(r"^```c\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[1]
    command = re.search(r"(?:^|`)(cc [^`\n]*)", readme, re.MULTILINE)[1].split(" #")[0].split(" &&")[0]
    output = re.search(r" -o (\S+)", command)
    need("cc")
    monkeypatch.chdir(folder)
    (folder / "build").symlink_to(BUILD)
    (folder / re.search(r"\S+\.c\b", command)[0]).write_text(source)
    assert run("sh", "-c", f"{command} -Wall -Wextra -Werror") == ""
    with Daemon("--backend", "cpu") as daemon:
        printed = run(
            folder / (output[1] if output else "a.out"), environment={"KILN_SOCKET": str(daemon.path)}
        )
    assert printed == "box 1, score 0.90\nbox 2, score 0.70\n"
