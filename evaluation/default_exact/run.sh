#!/usr/bin/env bash
# Needs training/default. Scores all of Liar's dice, which that run leaves out for time.
source "$(dirname "$0")/../../training/recipe.sh"

outplay eval suite=exact checkpoint=checkpoints/default 'games=[kuhn_poker,liars_dice]' decoding=legal \
  run_dir=checkpoints/default_exact
publish checkpoints/default_exact
