"""Text for pretraining: where it is read from, its token shards, and weighted mixes of both."""
