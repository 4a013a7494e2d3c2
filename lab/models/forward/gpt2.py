"""The GPT-2 architecture."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import gelu

from lab.models.forward.backbone import Backbone
from lab.models.forward.linear import Projector


class GPT2(Backbone):
    @staticmethod
    def fits(model: Any) -> bool:
        config = model.config
        return (
            config.model_type == "gpt2"
            and config.activation_function == "gelu_new"
            and config.scale_attn_weights
            and not (config.scale_attn_by_inverse_layer_idx or config.add_cross_attention)
            and not any(one.training and one.p for one in model.modules() if isinstance(one, nn.Dropout))
        )

    @staticmethod
    def layers(model: Any) -> Sequence[Any]:
        return model.h

    @staticmethod
    def linears(layer: Any) -> list[list[Any]]:
        return [[layer.attn.c_attn], [layer.attn.c_proj], [layer.mlp.c_fc], [layer.mlp.c_proj]]

    def _embed(self, tokens_N: Tensor, positions_N: Tensor) -> tuple[Tensor, Any]:
        return self._model.wte(tokens_N) + self._model.wpe(positions_N), None

    def _layer(
        self,
        layer: Any,
        projections: list[Projector],
        rope: Any,
        attend: Callable[..., Tensor],
        states: Tensor,
    ) -> Tensor:
        qkv, out, up, down = projections
        q, k, v = qkv(layer.ln_1(states).to(self.dtype))[0].unflatten(-1, (3, -1, self.head_size)).unbind(1)
        states = states + out(attend(q, k, v).flatten(1))[0]
        return states + down(gelu(up(layer.ln_2(states).to(self.dtype))[0], approximate="tanh"))[0]

    def _final_norm(self, states: Tensor) -> Tensor:
        return self._model.ln_f(states)
