"""What a round is asked to do."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

MOST_VOTES = 2_000


class RoundSettings(BaseModel):
    """Models and scorers are in a form that means the same from any working folder."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str = Field(description="The model that training starts from.")
    votes: int = Field(default=40, ge=1, le=MOST_VOTES, description="How many votes to ask for.")
    scorer: str | None = Field(default=None, description="What votes in place of people.")
    selector: str = Field(default="gap", description="What picks the pairs.")
    guided: bool = Field(default=False, description="Write half of the candidates under the guidelines.")
    also: list[str] = Field(default=[], description="Other models, which each add a candidate per prompt.")
    max_new_tokens: int | None = Field(default=None, ge=1, description="The longest candidate, in tokens.")
    training: dict[str, Any] = Field(default={}, description="DPO's settings.")
