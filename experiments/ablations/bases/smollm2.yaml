# SmolLM2-135M-Instruct as downloaded, on MBPP's training split. One reply answers each problem.
model: {source: HuggingFaceTB/SmolLM2-135M-Instruct}
environment: answer
generator: smollm2_mbpp.py:problems
stages: [rl]

# The model was pretrained with AdamW, and on a CPU one Muon step would cost as much as the batch.
optimizer: {algorithm: adamw, weight_decay: 0, qk_clip: null}
rl: {group_size: 4, warmup: 0, decay: 0}

# Training reads only the start of a reply, where a docstring opens. The measures play longer ones.
agent: {context: 2048, overflow: stop, max_turn_tokens: 64}
reward: {terms: [outcome], lint: 0} # the linter would punish every docstring that the cap cuts short
feedback: {weight: 0, writers: ["smollm2_mbpp.py:no_docstring"]} # every arm logs the fault

monitor: {action: "off"}
sandbox: {workers: 1}
eval: {count: 1, greedy: false, before_rl: false, baselines: false} # the measures play the test split
checkpoint: {every: 0} # each is 2 GB
parallel: {micro_batch_tokens: 512, logit_tokens: 256, rollouts: 64}
