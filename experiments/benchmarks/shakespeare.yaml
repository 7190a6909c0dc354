# The quickest way that we found to a validation loss of 1.88. Tuned on seeds from 100 up.
extends: ../shakespeare.yaml
pretrain: {steps: 240}
