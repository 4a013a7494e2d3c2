"""PPO: the maths, the experience buffer, the critic and the trainer."""
