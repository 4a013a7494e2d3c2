"""What a round is asked to do."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from lab.config.parse import stage_config
from lab.config.stages import DPOConfig

DEFAULT_VOTES, MOST_VOTES = 40, 2_000


class RoundSettings(BaseModel):
    """Models and scorers are in a form that means the same from any working folder."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str = Field(description="The model that training starts from.")
    votes: int = Field(default=DEFAULT_VOTES, ge=0, le=MOST_VOTES, description="How many votes to ask for.")
    scorer: str | None = Field(default=None, description="What votes in place of people.")
    selector: str = Field(default="informative", description="What picks the pairs.")
    guided: bool = Field(
        default=True,
        description="Write some candidates with the guidelines and edits, if there are any.",
    )
    candidates: int | None = Field(default=None, ge=2, le=64, description="Samples to label for each prompt.")
    also: list[str] = Field(default=[], description="Other models, which each add a candidate per prompt.")
    max_new_tokens: int | None = Field(default=None, ge=1, description="The longest candidate, in tokens.")
    training: dict[str, Any] = Field(default={}, description="DPO's settings.")

    @property
    def dpo(self) -> DPOConfig:
        return DPOConfig.model_validate(stage_config("dpo", self.training))
