"""Next-token training on windows of text."""

from random import Random

import torch
from transformers import PreTrainedTokenizerBase

from playground.config import Config
from playground.errors import InputError
from playground.model.transformer import Transformer
from playground.parallel import World
from playground.seeds import seed_at
from playground.stages.columns import Columns
from playground.stages.corpus import Corpus, token_stream
from playground.stages.scoring import of_targets, score
from playground.stages.stage import Stage, Work


class Pretrain(Stage):
    name = "pretrain"

    def __init__(self, config: Config, world: World, corpus: Corpus, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(config, world)
        self.train = token_stream(corpus.train, tokenizer)
        self.validation = token_stream(corpus.validation, tokenizer)
        if min(len(self.train), len(self.validation)) < 2:
            raise InputError(f"{config.pretrain.corpus}: too short to both train and validate on. Add more text.")
        self.length = min(config.pretrain.sequence_length, len(self.train) - 1)

    def work(self, model: Transformer, step: int) -> Work:
        rng = Random(seed_at(self.config.seed, self.name, step))
        starts = [rng.randrange(len(self.train) - self.length) for _ in range(self.config.pretrain.sequences)]
        return Work([Columns.next_token(self.train[at : at + self.length + 1]) for at in self.world.share(starts)])

    def validation_loss(self, model: Transformer) -> float:
        """Nats per token over the whole validation text, cut into windows that do not overlap."""
        starts = self.world.share(range(0, len(self.validation) - 1, self.length))
        windows = [Columns.next_token(self.validation[at : at + self.length + 1]) for at in starts]
        total = torch.zeros((), dtype=torch.float64)
        with self.world.autocast():
            for index, distributions in score(model, windows, 1.0, self.config.parallel.micro_batch_tokens):
                total -= of_targets(distributions, windows[index].targets).sum()
        return self.world.sum(total).item() / (len(self.validation) - 1)
