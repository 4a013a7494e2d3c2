"""The forms in which a model is saved."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

Format = Literal["hf", "gguf"]
Quantization = Literal["f16", "q8_0"]
Dtype = Literal["float32", "bfloat16", "float16"]


class Export(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Format = "hf"
    adapter: bool = False
    quantize: Quantization | None = None
    dtype: Dtype | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.format == "gguf" and self.adapter:
            raise ValueError("A GGUF file holds the merged model. Save it without --adapter.")
        if self.format == "gguf" and self.dtype:
            raise ValueError("--dtype is for a Hugging Face folder. For GGUF, give --quantize f16 or q8_0.")
        if self.format == "hf" and self.quantize:
            raise ValueError("--quantize is for GGUF. Add --format gguf, or give --dtype instead.")
        if self.adapter and self.dtype not in (None, "float32"):
            raise ValueError("An adapter is small, and stays in float32. Save it without --dtype.")
        return self
