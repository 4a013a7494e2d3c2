"""How responses are sampled."""

from pydantic import BaseModel, ConfigDict, Field

REASONING_TOKENS = 4096
"""The default limit on a response, where the model reasons first."""


class Sampling(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    max_new_tokens: int = Field(default=256, ge=1, description="The longest response, in tokens.")
    temperature: float = Field(default=0.9, ge=0, description="Higher is more varied; 0 is greedy decoding.")
    top_p: float = Field(default=0.95, gt=0, le=1, description="Nucleus sampling's probability mass.")
    seed: int = Field(default=0, ge=0, description="The same seed and prompt give the same responses.")
    # These two are left out of a dump when they are off, so that stored keys stay as they are.
    int8: bool = Field(
        default=False,
        exclude_if=lambda on: not on,
        description="Round the weights to 8 bits, which is faster on a CPU and changes the answers a little.",
    )
    reasoning: bool = Field(
        default=False,
        exclude_if=lambda on: not on,
        description="Let the model think before it answers. By default as the dataset says.",
    )
