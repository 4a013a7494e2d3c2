# The classic ladder on your own votes: imitate the winners, model the reward, then raise it with PPO.
# Run it with: lab pipeline rlhf dataset=NAME [model=MODEL]
stages:
  - stage: sft
    name: rlhf-sft
  - stage: reward
    name: rlhf-reward
  - stage: ppo
    name: rlhf-ppo
    reward: reward:rlhf-reward
