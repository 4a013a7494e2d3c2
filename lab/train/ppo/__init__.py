"""PPO: its maths, its experience, and the trainer that joins them."""
