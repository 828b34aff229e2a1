#!/usr/bin/env bash
# SmolLM2-135M grows for itself, and SmolLM2-1.7B reads for the ranker. It needs the public data
# in $DATA (see docs/rest.md).
source "$(dirname "$0")/../../training/recipe.sh"
HOTPOT=${DATA:?name the folder of public data in DATA}/hotpotqa
RUN=checkpoints/rest_hotpotqa

outplay rest run_dir=$RUN rank.by=overlap model@ranker=smollm2_1_7b test_size=0 \
  "questions=['$HOTPOT/train_500.json','$HOTPOT/train_100.json','$HOTPOT/train_easy_100.jsonl','$HOTPOT/train_medium_100.jsonl']" \
  search.budget=2 search.from_notes=false search.results=2 search.examples=4 'search.checks=[]' \
  'grow.questions=[80,128]' grow.samples=20 grow.temperature=2 improve.epochs=1 improve.batch_size=10

# Each scores the prompted student, both generations and the baselines, under the same rules.
outplay eval suite=qa agent=search checkpoint=$RUN run_dir=$RUN/eval/hotpotqa seen_questions=drop \
  "questions='$HOTPOT/dev_250.json'" "corpus='$HOTPOT/dev_corpus.jsonl'"
publish $RUN/eval/hotpotqa
outplay eval suite=qa agent=search checkpoint=$RUN run_dir=$RUN/eval/bamboogle \
  "questions='$DATA/bamboogle/bamboogle.jsonl'" "corpus='$DATA/bamboogle/passages.jsonl'"
publish $RUN/eval/bamboogle bamboogle.json
