"""kiln's benchmark. Importing it prepares the environment, before NumPy or the kiln package is loaded."""

import os
import sys

from tests.support.settings import ROOT

# NumPy's BLAS would otherwise start threads that spin beside the daemon.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# This process and its workers import the kiln package of this tree.
PACKAGE_FOLDER = str(ROOT / "client" / "python")
sys.path.insert(0, PACKAGE_FOLDER)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGE_FOLDER, os.environ.get("PYTHONPATH")]))
