#!/usr/bin/env bash
# `outplay run` with its default settings.
source "$(dirname "$0")/../../training/recipe.sh"

outplay run run_dir=checkpoints/default
publish checkpoints/default
cp checkpoints/default/learning_curves.png "$RECIPE"
