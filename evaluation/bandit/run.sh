#!/usr/bin/env bash
# SmolLM2-135M untrained, trained on games and trained on bandits, beside the algorithms on the
# same draws. Needs training/default and training/bandit.
source "$(dirname "$0")/../../training/recipe.sh"

runs=checkpoints/bandit_eval
play() {
  outplay eval suite=bandit design=BSSN0 decoding=legal "run_dir=$runs/$1" "${@:2}"
}
play trained checkpoint=checkpoints/bandit replicates=400
play untrained baselines=false
play games checkpoint=checkpoints/default baselines=false
play adverts checkpoint=checkpoints/bandit design=ASSN0 replicates=10
play easy checkpoint=checkpoints/bandit instance=easy decoding=free replicates=10
play long checkpoint=checkpoints/bandit horizon=200 replicates=10
publish_all "$runs"/{trained,untrained,games,easy,long}
publish "$runs/adverts" adverts.json  # its baselines are those of the first run, at another size
