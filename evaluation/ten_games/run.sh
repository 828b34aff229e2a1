#!/usr/bin/env bash
# Training beside prompting: all ten games against a random player, and the hard bandit.
# Needs training/flagship and training/rest_hotpotqa.
source "$(dirname "$0")/../../training/recipe.sh"

runs=checkpoints/ten_games
play() { outplay eval opponent=random decoding=legal run_dir="$runs/$1" "${@:2}"; }
pull() { outplay eval suite=bandit decoding=legal baselines=false run_dir="$runs/$1-bandit" "${@:2}"; }
model() {
  play "$@" matches=20
  pull "$@" replicates=10
}
model untrained
model ppo checkpoint=checkpoints/flagship
model rest checkpoint=checkpoints/rest_hotpotqa

# The untrained model with each in-context method. Short thoughts and small searches fit two cores.
brief=(max_new_tokens=24 sc_cot.samples=3 tot.candidates=2 tot.votes=2 react.steps=2 rap.iterations=2 rap.depth=2)
for agent in cot sc_cot tot react ic_mcts rap; do
  play $agent agent=$agent "${brief[@]}" matches=4 chains=2
done
# One pair of chains, so that each has a second match in which to follow its advice.
play reflexion agent=reflexion "${brief[@]}" matches=4 chains=1
pull cot design=BSSC0 max_new_tokens=24 replicates=10
publish_all "$runs"/*/
