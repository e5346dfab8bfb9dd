"""The model file: what it holds, and what makes it physical. `model.toml` documents the fields."""

import re
import tomllib
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from noc_gym.formats import require_format
from noc_gym.names import unknown
from noc_gym.physics.arm.paths import ELBOW, SHOULDER

DEFAULT_MODEL = Path(__file__).with_name("model.toml")
FORMAT_VERSION = 1
MAX_MUSCLES, MAX_DEGREE, MAX_BYTES = 256, 8, 4_000_000
BONES = ("thorax", "humerus", "ulna", "radius")

Number = Annotated[float, Field(strict=True)]  # strict, or `true` would pass for 1
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Degrees = Annotated[Number, Field(ge=-170, le=170)]
Point = tuple[Number, Number, Number]


class Section(BaseModel):
    """A table of the file. It takes finite numbers and its own keys only."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: object) -> object:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return table


class Skeleton(Section):
    shoulder: Point
    elbow: Point
    radial_head: Point
    wrist: Point
    fingertip: Point
    elbow_axis: Point
    pronation_axis: Point

    @property
    def lengths(self) -> np.ndarray:
        """Those of the upper arm, the forearm and the hand."""
        joints = [self.shoulder, self.elbow, self.wrist, self.fingertip]
        return np.linalg.norm(np.diff(joints, axis=0), axis=1)

    @model_validator(mode="after")
    def _has_extent(self) -> Self:
        if not all(0.001 < length < 2 for length in self.lengths):
            raise ValueError("Shoulder, elbow, wrist and fingertip must lie 0.001 to 2 m apart.")
        if np.linalg.norm(np.cross(self.elbow_axis, self.pronation_axis)) < 1e-3:
            raise ValueError("elbow_axis and pronation_axis must be non-zero and not parallel.")
        return self


class Segment(Section):
    mass: Positive
    centre: NonNegative
    inertia: tuple[Positive, Positive, Positive]

    @model_validator(mode="after")
    def _is_a_body(self) -> Self:
        if 2 * max(self.inertia) > sum(self.inertia) * (1 + 1e-9):
            raise ValueError("No body has one moment of inertia above the sum of the other two.")
        return self


class Segments(Section):
    upper_arm: Segment
    forearm: Segment
    hand: Segment


class Joints(Section):
    max_elevation: Annotated[Degrees, Field(gt=0)]
    min_flexion: Annotated[Degrees, Field(le=0)]
    adduction_per_flexion: NonNegative
    rotation: tuple[Degrees, Degrees]
    elbow: tuple[Degrees, Degrees]
    pronation: tuple[Degrees, Degrees]
    damping: tuple[NonNegative, NonNegative, NonNegative, NonNegative, NonNegative]
    stop_stiffness: tuple[NonNegative, NonNegative, NonNegative, NonNegative]
    stop_damping: NonNegative

    @model_validator(mode="after")
    def _ranges_ascend(self) -> Self:
        for name in ("rotation", "elbow", "pronation"):
            low, high = getattr(self, name)
            if low >= high:
                raise ValueError(f"The lower limit of {name} must be below its upper limit.")
        return self


class Hill(Section):
    activation_time: Positive
    deactivation_time: Positive
    active_width: Positive
    passive_strain: Positive
    passive_shape: Annotated[Number, Field(gt=0, le=8)]
    max_speed: Positive
    curvature: Positive
    lengthening_force: Annotated[Number, Field(gt=1)]


class Muscle(Section):
    peak_force: NonNegative
    optimal_length: Annotated[Number, Field(gt=0, lt=2)]
    tendon_length: Annotated[Number, Field(ge=0, lt=2)]
    pennation: Annotated[Number, Field(ge=0, lt=90)]
    points: Annotated[
        list[tuple[Literal["thorax", "humerus", "ulna", "radius"], Number, Number, Number]],
        Field(min_length=2),
    ]


class Model(Section):
    """Every parameter of an arm."""

    format_version: Literal[1]
    gravity: NonNegative
    skeleton: Skeleton
    segments: Segments
    joints: Joints
    hill: Hill
    muscles: Annotated[dict[str, Muscle], Field(min_length=1, max_length=MAX_MUSCLES)]
    lengths: dict[str, dict[str, Number]]

    @model_validator(mode="after")
    def _centres_lie_in_their_segments(self) -> Self:
        for (name, segment), length in zip(self.segments, self.skeleton.lengths, strict=True):
            if segment.centre > length:
                raise ValueError(f"The centre of {name} lies beyond its length, {length:.3f} m.")
        return self

    @model_validator(mode="after")
    def _each_muscle_has_a_length(self) -> Self:
        for name in sorted(self.lengths.keys() - self.muscles.keys()):
            raise unknown("muscle in [lengths]", name, self.muscles)
        term = re.compile(f"constant|[{SHOULDER}]{{1,{MAX_DEGREE}}}|[{ELBOW}]{{1,{MAX_DEGREE}}}")
        for name, muscle in self.muscles.items():
            if name not in self.lengths:
                raise ValueError(f"[lengths] has no polynomial for {name}.")
            for key in self.lengths[name]:
                if not term.fullmatch(key):
                    raise ValueError(
                        f"lengths.{name}: {key!r} must be 'constant', or up to {MAX_DEGREE} "
                        f"letters, all from {SHOULDER!r} or all from {ELBOW!r}."
                    )
            fibre = self.lengths[name].get("constant", 0) - muscle.tendon_length
            if not 0 < fibre < 3 * muscle.optimal_length:
                raise ValueError(
                    f"In the hanging arm, the tendon_length of {name} leaves its fibres "
                    f"{fibre:.3g} m: that must be above 0 and below 3 optimal lengths."
                )
        return self


def read_model(path: str | PathLike[str] = DEFAULT_MODEL) -> Model:
    """Read a model file, or raise a ValueError that names what is wrong in it."""
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"The model file {path} is over the limit of {MAX_BYTES:,} bytes.")
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"The model file {path} is not TOML in UTF-8: {error}") from None
    require_format(f"The model file {path}", table.get("format_version"), FORMAT_VERSION)
    try:
        return Model.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}." for part in first["loc"])[:-1] or "its top level"
        problem = first["msg"].removeprefix("Value error, ")
        raise ValueError(f"The model file {path} is wrong at {place}: {problem}") from None
