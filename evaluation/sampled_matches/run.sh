#!/usr/bin/env bash
# Needs training/sampled.
source "$(dirname "$0")/../../training/recipe.sh"

outplay eval checkpoint=checkpoints/sampled opponent=base decoding=legal matches=400 \
  run_dir=checkpoints/sampled_matches
publish checkpoints/sampled_matches
