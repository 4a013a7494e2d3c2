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
    num_train_epochs: 1
    # With DPO's loss alone, a model this small wins the pairs by losing its grammar.
    loss_type: [sigmoid, sft]
    beta: 0.3
    strength: 1  # The checks for harm ask questions, and this model only tells stories.
