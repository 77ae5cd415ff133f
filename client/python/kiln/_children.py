"""Tells which of a process's forks still have a child that shares its mappings."""

from __future__ import annotations

import os
import weakref

from kiln._memfd import Mapping, is_mapped_for_writing, sealed_memfd


class _Probe:
    """An empty file that only children map. They lose the mapping when they exit or exec."""

    def __init__(self) -> None:
        self.descriptor = sealed_memfd(0)
        weakref.finalize(self, os.close, self.descriptor).atexit = False


class Children:
    def __init__(self) -> None:
        self.forks = 0  # counts the forks that got a probe of their own
        self._probes: dict[int, _Probe] = {}  # by the number of the fork, from 0
        self._child_mapping: Mapping | None = None

    def forget_gone(self) -> None:
        probes = self._probes.items()
        self._probes = {fork: probe for fork, probe in probes if is_mapped_for_writing(probe.descriptor)}

    def any_of(self, forks: range) -> bool:
        """Whether a child of these forks was alive at the last `forget_gone`."""
        return any(fork in forks for fork in self._probes)

    def before_fork(self, inherits_more: bool) -> None:
        """A child that inherits no more than the last one did shares its probe."""
        if inherits_more or self.forks - 1 not in self._probes:
            self._probes[self.forks] = _Probe()
            self.forks += 1
        self._child_mapping = Mapping(self._probes[self.forks - 1].descriptor, 1)

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._probes = {}
            if self._child_mapping:
                self._child_mapping.unmap.detach()
        self._child_mapping = None
