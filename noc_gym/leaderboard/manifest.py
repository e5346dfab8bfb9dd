"""What a submission says about itself."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from noc_gym.experiments.storage import Document, Record
from noc_gym.names import unknown

BLACK_BOX = "black box"
TRUE_DYNAMICS = "true dynamics"
ACCESS = {
    BLACK_BOX: "sees only observations, rewards and ends",
    "model structure": "is told the form of the dynamics or of the controller",
    "repeatable starts": "may replay the same start",
    TRUE_DYNAMICS: "may call or read the real dynamics",
}


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    for character in text:
        # Direction overrides would reorder the figures that stand beside the text.
        turns = unicodedata.bidirectional(character) in ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI")
        if turns or unicodedata.category(character) == "Cc":
            raise ValueError(f"the control character {character!a} is not allowed")
    return text


def _filled(text: str) -> str:
    if not text:
        raise ValueError("fill this in")
    return text


def _web_address(url: str) -> str:
    if url and not re.fullmatch(r"https?://[^\s<>\"\\|`]+", url):
        raise ValueError("must be one address that starts with https:// or http://")
    return url


def _access_class(declared: Any) -> list[str]:
    """Return the kinds of access in a fixed order, so that equal classes compare equal."""
    kinds = declared if isinstance(declared, list | tuple) else [declared]
    kinds = [re.sub(r"[-_]", " ", str(kind)).strip().lower() for kind in kinds]
    for kind in kinds:
        if kind not in ACCESS:
            raise unknown("access", kind, ACCESS)
    if not kinds or (BLACK_BOX in kinds and len(set(kinds)) > 1):
        raise ValueError(f"give either {BLACK_BOX!r} or the other kinds that apply")
    return [kind for kind in ACCESS if kind in kinds]


Line = Annotated[str, Field(max_length=1000), AfterValidator(_one_line)]
Label = Annotated[str, Field(max_length=100), AfterValidator(_one_line), AfterValidator(_filled)]


class SeedScore(Record):
    """The final policy of one training seed, on the protocol's episodes."""

    seed: int
    steps: PositiveInt
    mean_return: float
    success: float = Field(ge=0, le=1)


class Manifest(Document):
    protocol: int
    env_id: str
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    name: Label
    authors: Label
    description: Line = ""
    url: Annotated[Line, AfterValidator(_web_address)] = ""
    command: Annotated[Line, AfterValidator(_filled)]  # reproduces the row; never run by noc-gym
    access: Annotated[list[str], BeforeValidator(_access_class)]
    tuning_trials: NonNegativeInt  # settings tried on this task, by hand or by search
    hardware: Annotated[Line, AfterValidator(_filled)]
    runs: list[SeedScore] = Field(default_factory=list)
