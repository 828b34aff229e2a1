// A problem: its answer, calls and search tree, then each trial, or each step of a search agent.

const KNOWN_KEYS = new Set(
  "episode task agent title problem answer expected success calls trials steps links cited tree selected_actions score bounds cluster".split(" "),
);
const SHORT_FACT = 120;

/** Whatever else a suite recorded. */
function otherParts(record, known) {
  const pairs = Object.entries({ ...record, measures: null, ...record.measures })
    .filter(([key, value]) => !known.has(key) && value != null)
    .map(([key, value]) => [key.replaceAll("_", " "), value]);
  const isShort = ([, value]) => value.constructor !== Object && figure(value).length <= SHORT_FACT;
  const long = (value) => textBlock(typeof value === "string" ? value : JSON.stringify(value, null, 1));
  return (
    pairs.length > 0 &&
    titled(
      "Details",
      facts(pairs.filter(isShort).map(([name, value]) => [name, figure(value)])),
      pairs.filter((pair) => !isShort(pair)).map(([name, value]) => fold(name, () => long(value))),
    )
  );
}

/** The search results that an answer or a note rests on. */
function citedPart(ids, links) {
  const source = (id) => {
    const link = links[id];
    const name = link ? [link.title, link.url].filter(Boolean).join(" · ") : "never shown to the agent";
    return [html("small", {}, `[${id}] ${name}`), link && textBlock(link.text)];
  };
  return ids?.length > 0 && titled("Cites", ids.map(source));
}

const program = (steps) => steps?.map((step) => `${step.request}\n→ ${step.reply}`).join("\n");

function answerView(problem) {
  const left = [textPart("Problem", problem.problem), textPart("Trajectory", program(problem.steps)), otherParts(problem, KNOWN_KEYS)];
  const right = [textPart("Answer", problem.answer ?? "", "reply"), textPart("Expected", problem.expected)];
  right.push(citedPart(problem.cited, problem.links));
  // A plan is its own list of actions.
  const actions = problem.selected_actions ?? asText(problem.answer).split("\n");
  // The purpose of a search agent's call is its step's number and kind.
  const taken = new Map(problem.steps?.map((step, index) => [`${index + 1} ${step.kind}`, step.reply]));
  return [columns(left, right), treePart(problem.tree, actions), callsPart(problem.calls, taken)];
}

const trialView = (trial) => [
  textPart("Attempt", trial.transcript ?? "", "reply"),
  textPart("Feedback", trial.feedback),
  textPart("Reflection", trial.reflection, "memory"),
  otherParts(trial, new Set(["transcript", "feedback", "reflection", "success"])),
];

function candidateBlock({ text, usable, votes, perplexity }) {
  const notes = [plural(votes, "vote"), perplexity && `perplexity ${figure(perplexity)}`, !usable && "malformed"];
  return [html("small", {}, notes.filter(Boolean).join(" · ")), textBlock(text)];
}

const stepView = (step, links) =>
  columns(textPart("Request", step.request), [
    textPart("Step taken", step.reply, "reply"),
    citedPart(step.cited, links),
    titled(plural(step.candidates.length, "candidate"), step.candidates.map(candidateBlock)),
  ]);

function problemPage(problem, summary) {
  const trials = (problem.trials ?? []).map((trial, index) => ({
    title: `trial ${index + 1} ${trial.success ? "✓" : "✗"}`,
    tone: trial.success ? "good" : "bad",
    view: () => trialView(trial),
  }));
  const steps = (problem.steps ?? []).map((step) => ({
    title: step.kind,
    tone: step.well_formed ? "own" : "bad",
    view: () => stepView(step, problem.links),
  }));
  return {
    title: shortened(problem.title || `Problem ${summary.episode}`, 200),
    labels: [],
    steps: [{ title: "answer", view: () => answerView(problem) }, ...trials, ...steps],
  };
}
