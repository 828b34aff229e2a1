#!/usr/bin/env bash
# The published comparison: token-level PPO with rewards alone, on tic-tac-toe's states or on five
# games', then matches against the untrained model. Needs training/teachers.
source "$(dirname "$0")/../../training/recipe.sh"

runs=checkpoints/published_pair
five='games=[tic_tac_toe,kuhn_poker,nim,liars_dice,pig]'
pair() {
  outplay ppo mode=sampled teacher_weight=0 teacher=checkpoints/teachers "$2" steps=80 \
    validate_every=80 validation_states=4 test_states=10 run_dir="$runs/$1"
  outplay eval checkpoint="$runs/$1" "$five" opponent=base decoding=free matches=400 \
    run_dir="$runs/$1_matches"
}
pair one 'games=[tic_tac_toe]'
pair five "$five"
publish_all "$runs"/{one,five}_matches
