# GRPO, rewarded for each final answer that matches the prompt's reference column.
# Run it on the sums that ship with the lab: lab pipeline right-answers
# Or on your own, with room for their answers: lab pipeline right-answers dataset=NAME max_completion_length=256
dataset: sums
stages:
  - stage: grpo
    name: right-answers
    reward: reference
    num_generations: 8  # A group teaches only if it holds both a right and a wrong answer.
    rollouts: 768
    max_completion_length: 32
