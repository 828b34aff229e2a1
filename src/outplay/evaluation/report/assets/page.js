// The tabs. The address holds the tab and the viewer's place, so a link opens one move.

const tabs = [...document.querySelectorAll("[data-tab]")];
// The episodes follow this script, so that the tables show while they load.
const loaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
let viewer = null;

async function openViewer([transcript, episode, step]) {
  await loaded;
  const catalogue = viewer?.catalogue ?? (await unpack(byId("catalogue")));
  viewer ??= new Viewer(catalogue);
  if (transcript === undefined && viewer.transcript) return;
  viewer.active.clear();
  await viewer.open(transcript, episode, step);
}

function route() {
  const [name, ...place] = location.hash.slice(1).split("/");
  const current = tabs.find((tab) => tab.dataset.tab === name) ?? tabs[0];
  for (const tab of tabs) tab.hidden = tab !== current;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${current.dataset.tab}` ? "page" : null;
  }
  if (current.dataset.tab === "episodes") openViewer(place.filter(Boolean).map(Number));
}

/** A section of the leaderboard shows one of its boards at a time. */
function addSwitch(card) {
  const boards = [...card.querySelectorAll(".board")];
  const buttons = boards.map((board) => html("button", { click: () => show(board) }, board.dataset.title));
  function show(chosen) {
    boards.forEach((board, index) => {
      board.hidden = board !== chosen;
      buttons[index].ariaPressed = board === chosen;
    });
  }
  if (boards.length > 1) card.prepend(html("div", { class: "switch" }, buttons));
  show(boards[0]);
}

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const action = viewer?.transcript && !byId("episode").closest("[hidden]") && viewer.action(event.key);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("hashchange", route);
document.querySelectorAll(".boards").forEach(addSwitch);
route();
