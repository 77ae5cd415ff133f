"""The process that owns the tensors of the Radon rows."""

from bench.common.imaging_worker import ImagingWorker, Peer
from bench.radon.cases import RadonCase
from bench.radon.peers import PEERS
from bench.radon.problem import RadonProblem


class Worker(ImagingWorker):
    def make_problem(self, case: RadonCase) -> RadonProblem:
        return RadonProblem(case)

    def peer_of(self, name: str, problem: RadonProblem) -> Peer | None:
        return PEERS[name](problem)
