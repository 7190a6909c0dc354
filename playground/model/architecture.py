"""The sizes and switches of a model. This file leaves torch unloaded, so that a config is checked at once."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

STRICT = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class Yarn(BaseModel):
    """YaRN (arXiv 2309.00071) stretches the slow rotations of RoPE, to reach a longer context."""

    model_config = STRICT

    factor: float = Field(ge=1)
    """How many times longer the context becomes."""
    original_context: int = Field(default=4096, ge=1)
    """The context length before stretching."""
    beta_fast: float = Field(default=32.0, gt=0)
    """A pair that turns more often than this within the original context is left alone."""
    beta_slow: float = Field(default=1.0, gt=0)
    """A pair that turns less often than this is slowed by the whole factor."""
    mscale: float = Field(default=1.0, ge=0)
    """How much the rotary part of a logit is sharpened. 0 means unset."""
    mscale_all_dim: float = Field(default=1.0, ge=0)
    """How much the whole logit is sharpened. 0 means unset."""

    @model_validator(mode="after")
    def _check_betas(self) -> Self:
        if self.beta_slow > self.beta_fast:
            raise ValueError(f"beta_slow ({self.beta_slow}) must not exceed beta_fast ({self.beta_fast})")
        return self


class Architecture(BaseModel):
    """A transformer with multi-head latent attention, whose later layers are mixtures of experts."""

    model_config = STRICT

    vocab_size: int = Field(default=512, ge=1)
    """Rows of the embedding."""
    hidden: int = Field(default=96, ge=1)
    """Width of the residual stream."""
    layers: int = Field(default=3, ge=1)
    """Blocks in all, dense and mixture."""
    dense_layers: int = Field(default=1, ge=0)
    """How many of the first blocks have one MLP in place of experts. Equal to `layers`, the model is dense."""
    dense_width: int = Field(default=256, ge=1)
    """Inner width of a dense block's MLP."""

    heads: int = Field(default=4, ge=1)
    """Attention heads."""
    q_rank: int | None = Field(default=48, ge=1)
    """Width of the query latent. With null, queries come straight from the residual stream."""
    kv_rank: int = Field(default=32, ge=1)
    """Width of the latent from which keys and values are made."""
    nope_dim: int = Field(default=16, ge=1)
    """Width of the part of a head's query and key that carries no position."""
    rope_dim: int = Field(default=8, ge=2)
    """Width of the part that is rotated by position. All heads share its key."""
    v_dim: int = Field(default=16, ge=1)
    """Width of a head's value."""

    experts: int = Field(default=8, ge=1)
    """Routed experts in each mixture layer."""
    active_experts: int = Field(default=2, ge=1)
    """Routed experts that each token visits."""
    shared_experts: int = Field(default=1, ge=0)
    """Experts that every token visits."""
    expert_width: int = Field(default=64, ge=1)
    """Inner width of one expert."""
    expert_groups: int = Field(default=1, ge=1)
    """Equal groups into which the routed experts fall."""
    active_groups: int = Field(default=1, ge=1)
    """Groups from which one token may draw its experts."""
    routed_scale: float = Field(default=1.414, gt=0)
    """Multiplies the routed experts' output. About √active_experts restores the size that averaging loses."""
    normalize_routes: bool = True
    """Whether the weights of a token's experts are made to sum to 1, before `routed_scale`."""

    rope_theta: float = Field(default=10000.0, gt=1)
    """Base of the rotary frequencies."""
    rope_interleave: bool = True
    """Whether neighbours form the rotated pairs. If not, entry i pairs with entry i + rope_dim / 2."""
    yarn: Yarn | None = None
    """Context stretching, if any."""
    norm_eps: float = Field(default=1e-5, gt=0)
    """Epsilon of the blocks' norms and of the final norm."""
    tie_embeddings: bool = False
    """Whether the output head is the embedding."""
    init_std: float = Field(default=0.02, gt=0)
    """Standard deviation of every matrix at the start."""

    @property
    def moe_layers(self) -> int:
        return self.layers - self.dense_layers

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.dense_layers > self.layers:
            raise ValueError(f"dense_layers ({self.dense_layers}) must not exceed layers ({self.layers})")
        if self.rope_dim % 2:
            raise ValueError(f"rope_dim ({self.rope_dim}) must be even, because it is rotated in pairs")
        if self.active_experts > self.experts:
            raise ValueError(f"active_experts ({self.active_experts}) must not exceed experts ({self.experts})")
        if self.experts % self.expert_groups:
            raise ValueError(f"expert_groups ({self.expert_groups}) must divide experts ({self.experts})")
        if self.active_groups > self.expert_groups:
            raise ValueError(
                f"active_groups ({self.active_groups}) must not exceed expert_groups ({self.expert_groups})"
            )
        reachable = self.active_groups * self.experts // self.expert_groups
        if self.active_experts > reachable:
            raise ValueError(
                f"active_experts ({self.active_experts}) must not exceed the {reachable} experts "
                f"in active_groups ({self.active_groups}) groups"
            )
        return self
