"""Every suite of the benchmark, in the order in which they run.

A suite lies in its operator family's folder, or in mixed/ if it times several families. embedded/ times the
client that needs no daemon, and shapes/ holds every operator to its strongest peer.
common/ holds what they share, and floors/ finds the least time that the machine
allows each row.
"""

from bench.common.suite import Suite
from bench.conv.suite import ConvSuite
from bench.embedded.suite import EmbeddedSuite
from bench.floors.suite import ProbesSuite
from bench.losses.speech import SpeechSuite
from bench.losses.suite import CpuOnlyLossSuite, LossSuite
from bench.mixed.drop_ins import DropInSuite
from bench.mixed.load import LoadSuite
from bench.mixed.sweep import SweepSuite
from bench.nms.busy import BusySuite
from bench.nms.float64 import Float64Suite
from bench.nms.layouts import LayoutsSuite
from bench.nms.live import LiveSuite
from bench.nms.post_processing import PostProcessingSuite
from bench.nms.suite import CpuOnlyNmsSuite, NmsSuite
from bench.nms.variants import CpuOnlyVariantSuite, VariantSuite
from bench.radon.suite import CpuOnlyRadonSuite, RadonSuite
from bench.shapes.suite import DrawnSuite, PeerSuite

# Several suites share one daemon, whose router remembers them, so figures compare only within one order.
SUITES: tuple[type[Suite], ...] = (
    BusySuite,
    CpuOnlyNmsSuite,
    DrawnSuite,
    DropInSuite,
    EmbeddedSuite,
    Float64Suite,
    RadonSuite,
    ConvSuite,
    CpuOnlyRadonSuite,
    LayoutsSuite,
    LiveSuite,
    LoadSuite,
    LossSuite,
    CpuOnlyLossSuite,
    NmsSuite,
    PeerSuite,
    PostProcessingSuite,
    ProbesSuite,
    SpeechSuite,
    SweepSuite,
    VariantSuite,
    CpuOnlyVariantSuite,
)
