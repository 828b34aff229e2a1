"""A million passages: the memory that indexing takes, and the time of a query.

A passage is a made-up title and three sentences drawn from HotpotQA's paragraphs, so words are as
common as in Wikipedia. The queries are HotpotQA's own questions, and titles. The corpus and its
index stay in --folder, so a second run only times the queries again.
"""

import argparse
import json
import random
import resource
import statistics
import string
import time
from pathlib import Path

from outplay.tasks.qa.corpus import Corpus
from outplay.tasks.qa.questions import read_questions
from outplay.tasks.qa.search import SearchIndex
from outplay.tasks.qa.snippets import sentences

SENTENCES = 3


def write_corpus(path, paragraphs, count):
    pool = [sentence for _, text in paragraphs for sentence in sentences(text)]
    luck = random.Random(0)
    with path.with_suffix(".partial").open("w") as file:
        for _ in range(count):
            # A new word in each passage makes the vocabulary as large as a real one.
            name = "".join(luck.choices(string.ascii_lowercase, k=7)).title()
            title = f"{name} {luck.choice(paragraphs).title}"
            text = " ".join([name, *luck.choices(pool, k=SENTENCES)])
            file.write(json.dumps({"title": title, "text": text}) + "\n")
    path.with_suffix(".partial").rename(path)


def time_queries(index, queries):
    times = []
    for query in queries:
        started = time.perf_counter()
        index.search(query, 3)
        times.append(1000 * (time.perf_counter() - started))
    return {
        "queries": len(times),
        "median_ms": round(statistics.median(times), 2),
        "p95_ms": round(statistics.quantiles(times, n=20)[-1], 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--passages", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, default=Path("data/search_speed"))
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    folder = options.folder / str(options.passages)
    folder.mkdir(parents=True, exist_ok=True)
    path, noted = folder / "corpus.jsonl", folder / "indexing.json"
    paragraphs = list(Corpus(str(options.data / "hotpotqa/dev_corpus.jsonl")))
    if not path.exists():
        write_corpus(path, paragraphs, options.passages)

    started = time.process_time()
    index = SearchIndex.on_disk(Corpus(str(path)), folder)
    if not noted.exists():
        indexing = {
            "passages": options.passages,
            "corpus_mb": round(path.stat().st_size / 1e6),
            "index_mb": round(sum(f.stat().st_size for f in folder.glob("v*/*")) / 1e6),
            "cpu_seconds": round(time.process_time() - started),
            "peak_memory_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 976.6),
        }
        noted.write_text(json.dumps(indexing))
    questions = read_questions(str(options.data / "hotpotqa/dev_250.json"))
    summary = {
        "indexing": json.loads(noted.read_text()),
        "whole_questions": time_queries(index, [question.text for question in questions]),
        "titles": time_queries(index, [passage.title for passage in paragraphs[::20]]),
    }
    print(summary)
    if options.output:
        options.output.write_text(json.dumps(summary, indent=1) + "\n")


if __name__ == "__main__":
    main()
