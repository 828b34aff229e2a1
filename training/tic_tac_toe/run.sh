#!/usr/bin/env bash
# One game, DQN included, with the default settings.
source "$(dirname "$0")/../../training/recipe.sh"

outplay ppo 'games=[tic_tac_toe]' run_dir=checkpoints/tic_tac_toe
publish checkpoints/tic_tac_toe
