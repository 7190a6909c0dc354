"""QK-clip for a model that has been trained elsewhere, whose attention may need logits above any usual threshold."""

import logging

from torch import Tensor

from playground.config import Config
from playground.model.transformer import Transformer

log = logging.getLogger(__name__)

HEADROOM = 2  # our choice. One batch's max logit is only a sample of what the model reaches


def is_pretrained(model: Transformer, config: Config) -> bool:
    """Whether its weights came from `model.source` or from `load_model`."""
    return bool(config.model.source or getattr(model, "source", None))


def threshold_for_source(threshold: float | None, max_logits: Tensor) -> float | None:
    """The threshold after a stage's first batch. Clipping is to stop growth, and not to undo what has been learnt."""
    largest = max_logits.max().item()
    if threshold is None or largest <= threshold:
        return threshold
    message = "The model's attention logits already reach %.3g, above QK-clip's %.3g. It will clip at %.3g instead."
    log.warning(message, largest, threshold, HEADROOM * largest)
    return HEADROOM * largest
