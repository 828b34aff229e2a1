// The model calls of a move or a problem: what was sent, and what came back.

const CALLS_SHOWN = 20;

function oddsTable(odds) {
  const options = Object.entries(odds).sort((a, b) => b[1] - a[1]);
  return html(
    "div",
    { class: "odds mono" },
    options.map(([option, chance]) => [
      html("span", {}, option),
      html("span", {}, html("i", { style: `width:${100 * Number(chance)}%` })),
      html("span", {}, `${(100 * chance).toFixed(1)}%`),
    ]),
  );
}

const isTruncated = (call, index) => call.finish_reasons?.[index] === "length";

function renderReply(call, index) {
  const reasoning = call.reasonings?.[index];
  return [
    reasoning ? fold("Reasoning", () => textBlock(reasoning, "reasoning")) : null,
    textBlock(call.replies[index], "reply"),
    isTruncated(call, index) && html("small", { class: "warn" }, "Truncated at the token limit."),
  ];
}

function callBody(call, taken) {
  const replies = call.replies ?? [];
  return [
    (call.messages ?? []).map(([role, content]) => [html("small", {}, `Prompt: ${role}`), textBlock(content)]),
    replies.length > 0 && html("small", {}, replies.length > 1 ? `${replies.length} replies` : "Reply"),
    replies.map((_, index) => renderReply(call, index)),
    call.temperature_ignored && html("small", { class: "warn" }, "The server used its default temperature."),
    taken != null && taken !== replies.join() && [html("small", {}, "Step taken"), textBlock(taken, "reply")],
    call.odds && [html("small", {}, "Odds"), oddsTable(call.odds)],
  ];
}

/** `taken` is the step that the agent made of the replies. No one of several replies stands for the call. */
function callFold(call, taken, open) {
  const replies = call.replies ?? [];
  const tokens = `${figure(call.prompt_tokens ?? 0)} + ${figure(call.reply_tokens ?? 0)} tokens`;
  const outcome = taken ?? (replies.length === 1 ? replies[0] : "");
  const notes = [tokens, replies.length > 1 && `${replies.length} replies`, shortened(outcome, 80)];
  const truncated = replies.some((_, index) => isTruncated(call, index)) && [label("truncated", "aids"), " "];
  const summary = [html("b", {}, call.purpose || "call"), " ", truncated, quiet(notes.filter(Boolean).join(" · "))];
  return fold(summary, () => callBody(call, taken), open);
}

/** The first call is open. A search makes hundreds, and most of those wait behind one line. */
function callsPart(calls, takenByPurpose = new Map()) {
  if (!calls?.length) return null;
  const tokens = calls.reduce((sum, call) => sum + (call.prompt_tokens ?? 0) + (call.reply_tokens ?? 0), 0);
  const renderCall = (call, open) => callFold(call, takenByPurpose.get(call.purpose), open);
  const rest = calls.slice(CALLS_SHOWN);
  return titled(
    `${plural(calls.length, "call")}, ${plural(tokens, "token")}`,
    calls.slice(0, CALLS_SHOWN).map((call, index) => renderCall(call, index === 0)),
    rest.length > 0 && fold(`${figure(rest.length)} more`, () => rest.map((call) => renderCall(call))),
  );
}
