// A match: a step for each move, and one for its end.

const BOARD_COLUMNS = 36;
// These games tell every player "You are X", while a recorded board draws seat 0 as X.
const RELATIVE_MARK_GAMES = new Set(["tic_tac_toe", "connect_four"]);
const SWAPPED_MARKS = { X: "O", O: "X" };

/** Returns `board` with the marks of the agent's prompts. */
function orientBoard(match, board) {
  const isSwapped = RELATIVE_MARK_GAMES.has(match.game) && match.agent_seat === 1;
  return isSwapped ? board?.replace(/[XO]/g, (mark) => SWAPPED_MARKS[mark]) : board;
}

function renderBoard(match, title, board, before) {
  if (board == null) return null;
  const legend = RELATIVE_MARK_GAMES.has(match.game) ? " (the agent is X)" : "";
  return titled(title + legend, boardDrawing(orientBoard(match, board), orientBoard(match, before)));
}

/** A forfeit ends the match, so it is the last move, whether that names an illegal move or none. */
const isForfeit = (match, index) => match.forfeited_by != null && index === match.moves.length - 1;

/** Marks what changed since `before`, on the lines that kept their length. */
function boardDrawing(board, before) {
  const lines = board.split("\n");
  const earlier = (before ?? "").split("\n");
  const prose = lines.some((line) => line.length > BOARD_COLUMNS);
  const marked = lines.map((line, row) => {
    const [now, then] = [[...line], [...(earlier[row] ?? "")]];
    if (prose || lines.length !== earlier.length || now.length !== then.length) return [line, "\n"];
    return [now.map((cell, column) => (cell === then[column] ? cell : html("mark", {}, cell))), "\n"];
  });
  return html("pre", { class: `drawing ${prose ? "prose" : ""}` }, marked);
}

function seatName(match, seat) {
  const role = seat === match.agent_seat ? "agent" : "opponent";
  return match.players ? `${match.players[seat]} (${role})` : role;
}

function describeForfeit(move) {
  if (move.move != null) return `${move.move} is not legal in this position.`;
  const reasons = move.calls?.at(-1)?.finish_reasons;
  const allTruncated = reasons?.every((reason) => reason === "length");
  return allTruncated ? "The reply was truncated at the token limit." : "The reply names no legal move.";
}

function judgement(move) {
  const best = move.best?.length ? ` Best: ${move.best.join(" ")}` : "";
  const regret = move.regret == null ? "" : `Regret ${figure(move.regret)}.`;
  if (move.blunder) return html("p", { class: "blunder" }, html("b", {}, "Blunder. "), regret + best);
  return regret + best ? html("p", { class: "quiet" }, regret + best) : null;
}

function memoryPart(match, index) {
  const move = match.moves[index];
  const earlier = match.moves.slice(0, index).findLast((m) => m.seat === move.seat && m.memory != null);
  const changed = earlier && earlier.memory !== move.memory;
  return textPart(["Memory ", changed && label("rewritten", "split")], move.memory, "memory");
}

function moveView(match, index) {
  const move = match.moves[index];
  const who = seatName(match, move.seat);
  const left = [
    renderBoard(match, "Board before the move", move.board, match.moves[index - 1]?.board),
    titled(`Move ${index + 1}: ${who}`, move.move != null && html("p", { class: "played mono" }, move.move)),
    isForfeit(match, index) && html("p", { class: "blunder" }, html("b", {}, "Forfeit. "), describeForfeit(move)),
    judgement(move),
  ];
  const votes = move.votes && titled("Votes", facts(Object.entries(move.votes).map(([text, n]) => [text, figure(n)])));
  const reply = move.reply !== move.calls?.[0]?.replies?.[0] && textPart("Reply", move.reply, "reply");
  const right = [votes, memoryPart(match, index), reply, !move.tree && callsPart(move.calls)];
  const isSwapped = RELATIVE_MARK_GAMES.has(match.game) && move.seat !== match.agent_seat;
  const title = `What the player was told${isSwapped ? " (it sees itself as X)" : ""}`;
  (right.some(Boolean) ? left : right).push(textPart(title, move.position));
  return [columns(left, right), move.tree && [treePart(move.tree, [move.move]), callsPart(move.calls)]];
}

function endView(match) {
  const payoffs = match.returns.map((payoff, seat) => [seatName(match, seat), figure(payoff)]);
  const left = [
    renderBoard(match, "Final board", match.final_board, match.moves.at(-1)?.board),
    !match.void && titled("Payoffs", facts(payoffs)),
  ];
  const right = (match.reflections ?? []).map(({ seat, memory, calls }) => [
    textPart(`Memory of ${seatName(match, seat)} after the match`, memory, "memory"),
    callsPart(calls),
  ]);
  return columns(left, right);
}

const columns = (left, right) => html("div", { class: "columns" }, html("div", {}, left), html("div", {}, right));

function matchPage(match, summary) {
  const seat = match.agent_seat;
  const steps = match.moves.map((move, index) => ({
    title: [move.move, move.blunder && "??", isForfeit(match, index) && "forfeit"].filter(Boolean).join(" "),
    tone: `${move.seat === seat ? "own" : "theirs"} ${move.blunder || isForfeit(match, index) ? "bad" : ""}`,
    blunder: move.blunder && move.seat === seat,
    view: () => moveView(match, index),
  }));
  const outcome = match.void ? "The match is not scored." : `Payoff ${figure(match.returns[seat])}.`;
  return {
    title: `Match ${summary.episode}`,
    labels: [
      match.forfeited_by != null && label(`${seatName(match, match.forfeited_by)} forfeited`, "aids"),
      summary.blunders > 0 && label(plural(summary.blunders, "blunder"), "bad"),
      quiet(`The agent has seat ${seat} and the shaded moves. ${outcome}`),
    ],
    steps: [...steps, { title: "end", view: () => endView(match) }],
  };
}
