#!/usr/bin/env bash
# What `make demo` runs.
source "$(dirname "$0")/../../training/recipe.sh"

outplay run experiment=demo run_dir=checkpoints/demo
publish checkpoints/demo
cp checkpoints/demo/learning_curves.png "$RECIPE"
