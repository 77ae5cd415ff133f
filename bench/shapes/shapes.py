"""The sizes of a job of each operator."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Shape:
    def __str__(self) -> str:
        """Leaves out what has its default."""
        values = ((each.name, getattr(self, each.name), each.default) for each in fields(self))
        words = [
            name.replace("_", " ")
            if value is True
            else value
            if isinstance(value, str)
            else f"{name} {value}"
            for name, value, default in values
            if value != default
        ]
        return ", ".join(words)


@dataclass(frozen=True)
class Boxes(Shape):
    """The best candidates of a real detector. With several classes it is `batched_nms`."""

    boxes: int
    has_classes: bool = False


@dataclass(frozen=True)
class HostBoxes(Shape):
    """One of the six NMS workloads, in NumPy arrays."""

    workload: str


@dataclass(frozen=True)
class Masks(Shape):
    masks: int
    side: int


@dataclass(frozen=True)
class Speech(Shape):
    """In a ragged batch the lengths go down to a half."""

    method: str
    batch: int
    frames: int
    labels: int
    classes: int
    dtype: str = "f32"
    ragged: bool = False
    from_logits: bool = False  # CTC's drop-in takes the logits, and needs no log-softmax


@dataclass(frozen=True)
class Scan(Shape):
    """A parallel beam, with as many detectors as an image has columns."""

    method: str
    batch: int
    side: int
    angles: int
    dtype: str = "f32"


@dataclass(frozen=True)
class Layer(Shape):
    """Its forward and backward passes, with a padding of half the kernel."""

    batch: int
    channels: int
    side: int
    filters: int
    kernel: int
    dtype: str = "f32"
    stride: int = 1
    groups: int = 1
    channels_last: bool = False
    bias: bool = False
    without_cudnn: bool = False
