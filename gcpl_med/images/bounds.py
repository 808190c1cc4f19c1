"""The types and limits of stored preprocessing, so that a run cannot exhaust the machine."""

import reprlib
from typing import Annotated, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from gcpl_med.errors import GcplError

MOST_STEPS = 16
LONGEST_SIDE = 100_000

T = TypeVar("T")
EachAxis: TypeAlias = T | Annotated[list[T], Field(max_length=2)]
Axis = Annotated[int, Field(ge=-2, le=1)]
Level = Annotated[float, Field(ge=-1e6, le=1e6)]
Percentile = Annotated[float, Field(ge=0, le=100)]


class Checked(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class Options(Checked):
    """Every option of the storable transforms. Each refuses those that are not its own."""

    intensity_range: list[float] | None = None
    reduce_to: Annotated[int, Field(ge=1, le=LONGEST_SIDE)] | None = None
    factor: float | None = None
    roi_scale: EachAxis[Annotated[float, Field(ge=-1, le=10)]] | None = None
    roi_size: EachAxis[Annotated[int, Field(ge=-1, le=LONGEST_SIDE)]] | None = None
    spatial_axis: EachAxis[Axis] | None = None
    spatial_axes: EachAxis[Axis] | None = None
    k: Annotated[int, Field(ge=-4, le=4)] | None = None
    gamma: Annotated[float, Field(gt=0, le=100)] | None = None
    sigma: EachAxis[Annotated[float, Field(ge=0, le=32)]] | None = None
    approx: Literal["erf", "sampled", "scalespace"] | None = None
    a_min: Level | None = None
    a_max: Level | None = None
    b_min: Level | None = None
    b_max: Level | None = None
    lower: Percentile | None = None
    upper: Percentile | None = None
    invert_image: bool = False
    retain_stats: bool = False
    clip: bool = False
    relative: bool = False
    channel_wise: bool = False


class Step(Checked):
    name: Annotated[str, Field(max_length=100)]
    options: Options


STEPS: TypeAdapter[list[Step]] = TypeAdapter(Annotated[list[Step], Field(max_length=MOST_STEPS)])


def check_steps(steps: object) -> None:
    try:
        STEPS.validate_python(steps)
    except ValidationError as error:
        # An option may be one value or a list, and only one of these readings is the user's.
        fault = min(error.errors(), key=lambda fault: fault["type"].endswith("_type"))
        place = "::".join(["preprocessing", *map(str, fault["loc"][:3])]).replace(
            "::options::", "::"
        )
        found = reprlib.repr(fault["input"])
        raise GcplError(f"Invalid preprocessing: {place!r} is {found}. {fault['msg']}.") from None
