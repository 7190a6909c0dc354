# Tiny Shakespeare, by characters. ../../shakespeare.yaml says where to get the text.
extends: ../../shakespeare.yaml
pretrain: {steps: 200, warmup: 0.05, val_tokens: 65536}
checkpoint: {every: 0}
