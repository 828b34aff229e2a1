#!/usr/bin/env bash
# A DQN for each game, each judged against a second one.
source "$(dirname "$0")/../../training/recipe.sh"

outplay dqn seed=1 run_dir=checkpoints/teachers
publish checkpoints/teachers
