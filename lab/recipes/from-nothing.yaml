# From random weights to a tiny model that tells stories with happy endings.
# Run it with: lab pipeline from-nothing
dataset: stories
stages:
  - stage: pretrain
    name: stories-base
    size: tiny
  - stage: sft
    name: stories-sft
    source: demonstrations
    lora: false
  - stage: dpo
    name: stories-dpo
    lora: false
