#!/usr/bin/env bash
# Players with no model against MCTS, under both protocols.
source "$(dirname "$0")/../../training/recipe.sh"

runs=checkpoints/fixed_policies
play() {
  outplay eval agent="$1" "games=[$2]" matches="$3" protocol="$4" opponent=mcts \
    run_dir="$runs/$1-$2-$4"
}
for protocol in default original; do
  for agent in optimal random; do
    play $agent liars_dice 300 $protocol
    play $agent kuhn_poker "$([ $protocol = original ] && echo 3000 || echo 600)" $protocol
  done
done
play random tic_tac_toe 150 original
play random nim 80 original
PYTHONPATH=evaluation python "$RECIPE/always_bet.py" "$runs/always_bet"
publish_all "$runs"/*/
