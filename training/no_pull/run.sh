#!/usr/bin/env bash
# The flagship's first stage at a tenth of its length, with and without the pull toward the
# teacher's policy. Needs training/teachers.
source "$(dirname "$0")/../../training/recipe.sh"
source training/flagship/settings.sh

short() { first_stage steps=100 validate_every=100 validation_states=4 test_states=144 "$@"; }
short run_dir=checkpoints/no_pull/with
short run_dir=checkpoints/no_pull/without teacher_weight=0 all_moves.follow_teacher=0
publish checkpoints/no_pull/with with_pull.json
publish checkpoints/no_pull/without
