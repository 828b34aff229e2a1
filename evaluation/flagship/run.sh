#!/usr/bin/env bash
# Needs training/flagship.
source "$(dirname "$0")/../../training/recipe.sh"

runs=checkpoints/flagship_eval
five='games=[tic_tac_toe,kuhn_poker,nim,liars_dice,pig]'
score() { outplay eval checkpoint=checkpoints/flagship seed=2 run_dir="$runs/$1" "${@:2}"; }

score mcts 'games=[tic_tac_toe]' opponent=mcts decoding=legal matches=400
score free "$five" opponent=random decoding=free matches=400
score exact suite=exact decoding=legal 'games=[kuhn_poker,liars_dice]'
score base "$five" pig.target=50 opponent=base decoding=legal matches=400
outplay eval suite=exact checkpoint=checkpoints/flagship_held_out decoding=legal \
  'games=[tic_tac_toe,nim,pig]' pig.target=50 limit=400 run_dir="$runs/held_out"
PYTHONPATH=evaluation python "$RECIPE/always_roll.py" "$runs/always_roll"
# The ceiling: perfect play against the same untrained model.
outplay eval agent=optimal "$five" pig.target=50 opponent=prompt decoding=legal matches=400 seed=1 \
  run_dir="$runs/optimal"
publish_all "$runs"/*/
