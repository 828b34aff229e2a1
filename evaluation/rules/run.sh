#!/usr/bin/env bash
# Rules with no model, on the flagship's test states and against the untrained model.
source "$(dirname "$0")/../../training/recipe.sh"

PYTHONPATH=evaluation${PYTHONPATH:+:$PYTHONPATH} python "$RECIPE/score_rules.py" checkpoints/rules
publish_all checkpoints/rules/*/
