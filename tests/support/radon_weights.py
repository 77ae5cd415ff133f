"""FBP's weights in float64, as docs/operators/radon.md defines them."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tests.support.tensors import Array

TURN = 2 * np.pi


@dataclass(frozen=True)
class Coverage:
    """Each angle's arc of a circle, and each wedge's start and width."""

    arcs: Array
    wedges: list[tuple[float, float]]
    even_span: float  # infinite for uneven angles

    def clearance(self, angles: Array) -> Array:
        """The distance to the nearest wedge of a full turn, negative inside one."""
        least = np.full(angles.shape, TURN)
        for start, width in self.wedges:
            from_middle = np.angle(np.exp(1j * (angles - start - width / 2)))
            least = np.minimum(least, np.abs(from_middle) - width / 2)
        return least


def cover(angles: Array, period: float, rounding: float, min_wedge: float = 0.1) -> Coverage:
    count, folded = len(angles), angles % period
    # The circle is cut at its widest gap.
    ordered = np.sort(folded)
    start = ordered[(np.diff(ordered, append=ordered[0] + period).argmax() + 1) % count]
    folded = (folded - start) % period
    order = np.argsort(folded)
    ordered = folded[order]

    step = ordered[-1] / (count - 1)
    tolerance = min(rounding, step / 8)
    even_span = np.inf
    if np.abs(ordered - step * np.arange(count)).max() <= tolerance:
        missing = period - count * step
        if missing <= 2 * tolerance:
            return Coverage(np.full(count, period / count), [], period)
        even_span = count * step
        if missing + step > max(min_wedge, 4 * step):
            return Coverage(np.full(count, step), [(start + ordered[-1] + step / 2, missing)], even_span)

    views = np.split(order, 1 + np.flatnonzero(np.diff(ordered) > period / count / 64))
    firsts, lasts = (folded[[view[end] for view in views]] for end in (0, -1))
    gaps = np.append(firsts[1:], period) - lasts
    before, after = np.roll(gaps, 1), np.roll(gaps, -1)
    usual = np.sort(gaps)[::-1][min(8, (len(gaps) - 1) // 2)]
    is_wedge = (gaps > min_wedge) & (gaps > 4 * np.maximum(usual, np.maximum(before, after)))
    highs = lasts + np.where(is_wedge, before, gaps) / 2
    lows = firsts - np.where(np.roll(is_wedge, 1), gaps, before) / 2
    arcs = np.empty(count)
    for view, low, high in zip(views, lows, highs, strict=True):
        arcs[view] = (high - low) / len(view)
    widths = gaps - (before + after) / 2
    return Coverage(arcs, list(zip(start + highs[is_wedge], widths[is_wedge], strict=True)), even_span)


def taper(detectors: int, offset: float) -> Array:
    """From -1 at the end of the detector's shorter side, to 1 where its longer side has no mirror image."""
    along = np.arange(detectors) - (detectors - 1) / 2 - offset
    shorter = (detectors - 1) / 2 - abs(offset)
    width = min(shorter, 2 * abs(offset) + 16)
    inside = np.clip((shorter - np.abs(along)) / width, 0, 1) if width > 0 else 0
    return np.asarray(-np.sign(offset * along) * np.cos(np.pi / 2 * inside) ** 2)


def ray_weights(angles: Array, offset: float, fan_angles: Array, complete_span: float, is_fan: bool) -> Array:
    """[A, D] in radians, without the cosine of the fan angle."""
    shape = len(angles), len(fan_angles)
    uniform = np.full(shape, np.pi / max(len(angles), 1))
    if len(angles) < 2:
        return uniform
    rounding = max(np.abs(angles).max(), np.pi) * (2**-10 if angles.dtype == np.float16 else 2**-21)
    angles = angles.astype(np.float64)
    half, turn = cover(angles, np.pi, rounding), cover(angles, TURN, rounding)
    if turn.even_span < complete_span:
        return uniform
    wedges_face = any(
        abs((first + width / 2 - second - other / 2) % TURN - np.pi)
        < (width + other) / 2 + complete_span - np.pi
        for (first, width), (second, other) in combinations(turn.wedges, 2)
    )
    if wedges_face or abs(offset) > (len(fan_angles) - 1) / 6:
        turn = cover(angles, TURN, rounding, 0.5)
    tilt, theta, arcs = taper(len(fan_angles), offset), angles[:, None], turn.arcs[:, None]
    opposite = turn.clearance(theta + np.pi - 2 * fan_angles)
    if not is_fan:
        kept = np.where(tilt > 0, 1, np.clip(0.5 - opposite / arcs, 0, 1))
        blend = (1 - np.abs(tilt)) * half.arcs[:, None] + np.abs(tilt) * arcs * kept
        return np.asarray(blend * np.pi / half.arcs.sum())
    own = turn.clearance(theta)
    parker = np.sin(np.pi / 2 * own / (own + np.maximum(opposite, 0))) ** 2
    mine, other = parker * (1 + tilt), (1 - parker) * (1 - tilt)
    part = np.divide(mine, mine + other, out=np.ones(shape), where=opposite > 0)
    return np.asarray(arcs * part * max(np.pi / arcs.sum(), 1))
