dataset: sums
stages:
  - stage: grpo
    name: right-answers
    reward: reference
    num_generations: 8
    rollouts: 768
    max_completion_length: 32
    strength: 1
