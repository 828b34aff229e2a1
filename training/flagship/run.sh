#!/usr/bin/env bash
# One model for five games, from the DQNs of training/teachers. evaluation/flagship scores it.
source "$(dirname "$0")/../../training/recipe.sh"
source training/flagship/settings.sh

training/teachers/run.sh

first_stage run_dir=checkpoints/flagship_main steps=1000 \
  save_every=100 validate_every=200 validation_states=32 test_states=120
publish checkpoints/flagship_main main.json
cp checkpoints/flagship_main/{learning_curves.png,metrics.jsonl} "$RECIPE"

# The mixtures of the two games of bluff settle only at a low rate, with many steps of their own.
train run_dir=checkpoints/flagship_held_out checkpoint=checkpoints/flagship_main seed=1 \
  steps=160 learning_rate=6e-5 cooldown=1 all_moves.entropy_weight=0 'pig.extra_targets=[]' \
  mix.tic_tac_toe=22 mix.nim=16 mix.liars_dice=28 mix.pig=7 mix.kuhn_poker=27 \
  validate_every=160 validation_states=4 test_states=10
publish checkpoints/flagship_held_out held_out.json

# A strong opponent steers toward early positions, which the usual DQN values poorly.
outplay dqn seed=1 run_dir=checkpoints/flagship_teachers 'games=[tic_tac_toe]' rival=false \
  steps=6000 'hidden=[256,256]' opening_rate=0.3 restart_rate=0.3
cp -R checkpoints/teachers/teachers/{nim,liars_dice,kuhn_poker,pig_50} checkpoints/flagship_teachers/teachers

# Every position, and most of all those that the model gets wrong. Illegal replies linger where all
# moves are equal, so those states get their full weight.
train run_dir=checkpoints/flagship checkpoint=checkpoints/flagship_held_out seed=2 \
  teacher=checkpoints/flagship_teachers hold_out=false tied_weight=1 \
  review.tic_tac_toe=0.75 review.nim=0.75 focus.tic_tac_toe=0.65 focus.nim=0.7 \
  steps=480 learning_rate=1.4e-4 cooldown=1 all_moves.entropy_weight=0 all_moves.format_weight=1.5 \
  mix.tic_tac_toe=33 mix.nim=33 mix.liars_dice=12 mix.pig=4 mix.kuhn_poker=18 'pig.extra_targets=[]' \
  save_every=80 validate_every=480 validation_states=2 test_states=5
publish checkpoints/flagship
