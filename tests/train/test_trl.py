"""Our RL loss and gradient against TRL's, on episodes that TRL has sampled, scored and centred itself."""

from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM
from trl import GRPOConfig, GRPOTrainer

from playground import ComposerModule, Outcome, Task, load_model
from playground.agent.loop import Reply
from playground.data.supply import TaskSupply
from playground.train.rl import RL

PROMPTS, GROUP, LONGEST, TEMPERATURE = ["Find BASE.", "Write tests for push, please."], 4, 12, 0.8
SIZES = {"hidden_size": 32, "intermediate_size": 32, "moe_intermediate_size": 16, "num_hidden_layers": 2}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": 16, "kv_lora_rank": 16}
EXPERTS = {"first_k_dense_replace": 1, "n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}


def reward(ids):
    return sum(ids) % 7 / 7


@pytest.mark.parametrize(
    ("noise", "keys"),
    [
        (0, "{}"),
        (0.4, "{}"),
        (0.4, "{updates: 2}"),
        (0.4, "{staleness: 1, updates: 2, max_ratio: 1.5, correction: truncate}"),
        (0.4, "{staleness: 1, updates: 2, max_ratio: 1.5, correction: mask}"),
    ],
)
def test_the_loss_and_the_gradient_are_trls(make_agent, chat, tmp_path, noise, keys):
    torch.manual_seed(0)
    config = DeepseekV3Config(vocab_size=len(chat.tokenizer), initializer_range=0.1, **SIZES, **ATTENTION, **EXPERTS)
    (peer := DeepseekV3ForCausalLM(config)).save_pretrained(tmp_path / "weights")
    settings = GRPOConfig(
        tmp_path / "trl",
        **{"loss_type": "dr_grpo", "scale_rewards": "none", "beta": 0, "epsilon": 0.2, "epsilon_high": 0.28},
        **{"num_generations": GROUP, "per_device_train_batch_size": 2 * GROUP, "max_completion_length": LONGEST},
        **{"temperature": TEMPERATURE, "generation_kwargs": {"sequence_bias": [[[chat.stop], 4.0]]}},
        **{"bf16": False, "use_cpu": True, "gradient_checkpointing": False, "report_to": []},
    )
    rows = [{"prompt": [{"role": "user", "content": prompt}]} for prompt in PROMPTS for _ in range(GROUP)]
    rewards = lambda completion_ids, **_: list(map(reward, completion_ids))  # noqa: E731
    trainer = GRPOTrainer(peer, rewards, settings, Dataset.from_list(rows), processing_class=chat.tokenizer)
    peer.train()
    batch = trainer._generate_and_score_completions(rows)
    mask = batch["completion_mask"].bool()
    assert len(set(mask.sum(1).tolist())) > 2  # some episodes end early, and some are cut

    model, episodes = load_model(tmp_path / "weights"), []
    agent = make_agent(
        "feedback.weight=0",
        "balance.loss_weight=0",
        f"rl.temperature={TEMPERATURE}",
        "rl.router_replay=no",
        f"rl={keys}",
    )
    batch["old_per_token_logps"] = torch.zeros(mask.shape)
    for row, ids, real, old in zip(rows, batch["completion_ids"], mask, batch["old_per_token_logps"], strict=True):

        def policy(request, ids=ids[real], real=real, old=old):
            logits = model(torch.tensor([request.context + ids.tolist()]))[0, len(request.context) - 1 : -1].detach()
            old[real] = (logits / TEMPERATURE).log_softmax(-1)[range(len(ids)), ids] + noise * torch.randn(len(ids))
            return Reply(ids.tolist(), old[real].tolist())

        episode = agent.with_limits(max_turns=1).play(
            Task(id="t", prompt=row["prompt"][0]["content"]), policy, score=False
        )
        episodes.append(replace(episode, reward=reward(ids[real].tolist()), outcome=Outcome(False, {})))

    module = ComposerModule(model, RL(agent, TaskSupply(agent.config), model))
    sequences = module.stage.sequences(model, [episodes[:GROUP], episodes[GROUP:]])
    if agent.config.rl.staleness:  # TRL corrects in the same way for what vLLM has sampled
        batch["sampling_per_token_logps"] = batch["old_per_token_logps"].clone()
        for sequence, real, old in zip(sequences, mask, batch["old_per_token_logps"], strict=True):
            sequence.old_logprobs += 0.3 * torch.randn(len(sequence))  # as after an update
            old[real] = sequence.old_logprobs[sequence.trained]
        trainer.vllm_importance_sampling_mode = f"token_{agent.config.rl.correction}"
        trainer.vllm_importance_sampling_clip_max = 1.5
        trainer.use_vllm = trainer.vllm_importance_sampling_correction = True

    trainer.current_gradient_accumulation_steps = 1
    expected = trainer.compute_loss(peer, batch) * len(rows) * LONGEST / mask.sum()  # its denominator for ours
    expected.backward()
    for parameter in peer.parameters():
        parameter.data = parameter.grad
    peer.save_pretrained(tmp_path / "gradients")

    metrics, *_ = module.accumulate_gradients(sequences)
    assert metrics["clip_fraction"] == pytest.approx(trainer._metrics["train"]["clip_ratio/region_mean"][-1], abs=1e-6)
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-6) and abs(metrics["loss"]) > 1e-3
    gradients = dict(load_model(tmp_path / "gradients").named_parameters())
    torch.testing.assert_close({name: p.grad for name, p in model.named_parameters()}, gradients, atol=1e-6, rtol=1e-4)
