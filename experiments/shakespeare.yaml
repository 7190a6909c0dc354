# Character-level pretraining on Tiny Shakespeare: the first 90% trains and the rest validates.
# Get the text from https://github.com/karpathy/char-rnn (data/tinyshakespeare/input.txt), and save it as
# data/tinyshakespeare.txt or pass pretrain.corpus=FILE.
extends: toy.yaml
stages: [pretrain]

model:
  vocab_size: 262 # the bytes and the special tokens, with no merges
  tie_embeddings: false
  hidden: 96
  heads: 4
  kv_rank: 64
  dense_width: 128
  expert_width: 32

pretrain:
  corpus: data/tinyshakespeare.txt
  steps: 300
  lr: 1e-2
  sequences: 24
  sequence_length: 64
