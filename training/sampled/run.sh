#!/usr/bin/env bash
# Token-level PPO on five games, with the DQN's rewards alone and no pull toward its policy.
# Needs training/default, for its teachers.
source "$(dirname "$0")/../../training/recipe.sh"

outplay ppo mode=sampled teacher_weight=0 teacher=checkpoints/default steps=240 validate_every=80 \
  run_dir=checkpoints/sampled
publish checkpoints/sampled
