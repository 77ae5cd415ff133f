"""scripts/check_layers.py passes a small layered tree, and fails on each kind of fault put into it."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"
TREE = {
    "proto/layout.h": "",
    "proto/value.h": "#include <msgpack.h>",
    "kernels/op.h": '#include "proto/layout.h"',
    "engine/executor.h": '#include "kernels/op.h"',
    "engine/executor.c": '#include "engine/executor.h"\n#include "engine/staging.h"',
    "engine/staging.h": "",
    "server/net/reply.h": '#include <uv.h>\n#include "proto/value.h"',
    "server/rpc/dispatch.h": '#include "server/net/reply.h"',
    "server/server.h": '#include "server/rpc/dispatch.h"',
    "client/remote/wait.h": '#include "proto/value.h"',
    "client/python/kiln/__init__.py": "from kiln._client import Client",
    "client/python/kiln/_client.py": "from kiln import _heap",
    "client/python/kiln/_heap.py": "import numpy",
}


def check(root, changes, *folders):
    for name, text in {**TREE, **changes}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return subprocess.run([sys.executable, SCRIPT, *folders], cwd=root, capture_output=True, text=True)


def test_a_layered_tree_passes(tmp_path):
    done = check(tmp_path, {})
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("kernels/nms/op.c", '#include "engine/staging.h"', "kernels/ may not include engine/staging.h"),
        ("kernels/nms/op.c", '#include "../../engine/staging.h"', "may not include engine/staging.h"),
        ("server/net/inbox.c", '#include "server/rpc/dispatch.h"', "server/net/ may not include server/rpc"),
        ("server/rpc/health.c", '#include "server/server.h"', "may not include server/server.h"),
        ("client/cli/main.c", '#include "server/net/reply.h"', "client/cli/ may not include server/net"),
        ("client/core/call.c", '#include "client/remote/wait.h"', "may not include client/remote/wait.h"),
        ("server/extra/a.c", "", "not among the layers"),
        ("engine/outputs.c", '#include "proto/value.h"', "its clients may include proto/value.h"),
        ("engine/outputs.c", "#include <uv.h>", "its clients may include uv.h"),
        ("kernels/registry.c", "#include <systemd/sd-daemon.h>", "may include systemd/sd-daemon.h"),
        ("proto/layout.h", "#include <msgpack.h>", "proto/layout.h -> msgpack.h"),
        ("engine/staging.c", '#include "engine/executor.h"', "engine/executor -> engine/staging -> engine/"),
        ("client/python/kiln/_heap.py", "def f():\n    from ._client import Client", "kiln/_heap -> "),
    ],
)
def test_a_fault_fails(tmp_path, file, text, message):
    done = check(tmp_path, {file: text})
    assert done.returncode == 1
    assert message in done.stdout


def test_folders_narrow_the_report(tmp_path):
    fault = {"engine/outputs.c": "#include <uv.h>"}
    assert check(tmp_path, fault, "server", "client").returncode == 0
    assert check(tmp_path, fault, "engine").returncode == 1
    assert "not a folder" in check(tmp_path, {}, "enigne").stderr
