"""The table of floors, and that of where the time goes."""

from collections.abc import Mapping

from bench.common.markdown import microseconds, ratio, table
from bench.common.split import Split
from bench.floors.entries import Entries, Entry, Record

FLOORS_LEGEND = (
    "Floors, in µs, from this run's probes and for the backend that served the row. Of terms that can "
    "overlap only the largest counts, and NMS is charged nothing for sorting or comparing. Radon and "
    "convolution are held to their direct sums, not to Fourier's or Winograd's. "
    "A layout has the floor of its workload."
)
SPLIT_LEGEND = (
    "Where the time goes; means of a short block of calls, in µs. Client is libkiln's making the call and "
    "reading its result. Socket is a bare round trip of as many bytes. Queue is the daemon's time from "
    "reading the request to starting it, with decoding and validation. Transfer is the floor's bytes at "
    "PCIe's best rate. Two parts are found by difference: kernels is the daemon's running time less the "
    "transfer, so it includes launches, encoding and the hop back to the loop; and reply is all the rest, "
    "which is mostly both sides' polling, framing and system calls beyond the bare ones."
)


def floor_tables(rows: Mapping[str, Record]) -> str:
    entries = list(Entries(rows)) if "probes" in rows else []
    floors = [_floor_cells(entry) for entry in entries]
    splits = [_split_cells(entry, entry.split) for entry in entries if entry.split]
    tables = (FLOORS_LEGEND, floors), (SPLIT_LEGEND, splits)
    return "\n\n".join(f"{legend}\n\n{table(cells)}" for legend, cells in tables if cells)


def _floor_cells(entry: Entry) -> dict[str, str]:
    return {
        "Row": entry.row,
        "Measured": microseconds(entry.measured_us),
        "Floor": microseconds(entry.floor.total_us),
        "Over the floor": ratio(entry.measured_us / entry.floor.total_us),
        "Made of": "; ".join(f"{name}, {microseconds(time)}" for name, time in entry.floor.terms.items()),
    }


def _split_cells(entry: Entry, split: Split) -> dict[str, str]:
    parts = {
        "Client": split.client_us,
        "Socket": split.socket_us,
        "Queue": split.queued_us,
        "Transfer": entry.floor.transfer_us,
        "Kernels": split.running_us - entry.floor.transfer_us,
    }
    parts = {"Whole": split.whole_us, **parts, "Reply": split.whole_us - sum(parts.values())}
    cells = {name: microseconds(time) if time else "-" for name, time in parts.items()}
    return {"Row": entry.row, "Backend": split.backend} | cells
