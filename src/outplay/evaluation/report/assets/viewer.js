// The episode viewer: the list with its filters, the stepper, and the keys.

const PAGE_SIZE = 100;
const PAGES = { match: matchPage, problem: problemPage };
const FILTERS = {
  match: {
    Lost: (episode) => episode.result === "lost",
    Forfeited: (episode) => episode.forfeited,
    "Has a blunder": (episode) => episode.blunders > 0,
  },
  problem: {
    Failed: (episode) => episode.result === "failed",
    Solved: (episode) => episode.result === "solved",
    Retried: (episode) => episode.trials > 1,
  },
};

const byId = (id) => document.getElementById(id);

function unpack(element) {
  const letters = atob(element.textContent);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const renderRefusals = (refusals) =>
  refusals.length > 0 &&
  fold(`${plural(refusals.length, "episode")} refused by the server`, () =>
    facts(refusals.map(({ episode, reason }) => [figure(episode), reason])),
  );

class Viewer {
  active = new Set();
  chunk = {};

  constructor(catalogue) {
    this.catalogue = catalogue;
    const runs = [...new Set(catalogue.map((transcript) => transcript.run))];
    replace(byId("run"), runs.map((run) => html("option", { value: run }, run)));
    byId("run").addEventListener("change", ({ target }) => {
      // The same episode of another run is what a reader wants to compare with.
      const own = catalogue.filter((transcript) => transcript.run === target.value);
      const twin = own.find((transcript) => transcript.name === this.transcript.name);
      const summary = twin?.episodes.find(({ episode }) => episode === this.summary?.episode);
      this.open(catalogue.indexOf(twin ?? own[0]), summary?.episode);
    });
    byId("transcript").addEventListener("change", ({ target }) => this.open(Number(target.value)));
  }

  open(index, episode, step) {
    this.transcript = this.catalogue[index] ?? this.catalogue.find(({ episodes }) => episodes.length > 0);
    const options = this.catalogue.map(
      ({ run, name, episodes }, value) =>
        run === this.transcript.run && html("option", { value }, name, episodes.length === 0 && " (left out)"),
    );
    byId("run").value = this.transcript.run;
    replace(byId("transcript"), options).value = this.catalogue.indexOf(this.transcript);
    this.applyFilters();
    replace(byId("refusals"), renderRefusals(this.transcript.refusals));
    const refusal = this.transcript.refusals.find((refused) => refused.episode === episode);
    if (refusal) return this.showMessage(`Episode ${episode} was refused and is not scored: ${refusal.reason}`);
    if (index !== undefined && !this.catalogue[index]) return this.showMessage("This report has no such transcript.");
    const { name, episodes, count } = this.transcript;
    const hint = count > episodes.length ? " Raise viewer_megabytes to include every episode." : "";
    if (episode !== undefined && !episodes.some((summary) => summary.episode === episode)) {
      return this.showMessage(`Episode ${episode} of ${name} is not in this report.${hint}`);
    }
    if (episodes.length === 0) return this.showMessage(`No episode of ${name} is in this report.${hint}`);
    return this.chooseEpisode(episode, step);
  }

  showMessage(message) {
    this.position = -1;
    this.summary = this.page = null;
    this.drawListing();
    replace(byId("episode"), quiet(message));
  }

  toggle(name) {
    if (!this.active.delete(name)) this.active.add(name);
    this.applyFilters();
    this.chooseEpisode(this.summary?.episode);
  }

  applyFilters() {
    const { kind, episodes, count } = this.transcript;
    const filters = Object.entries(FILTERS[kind]);
    this.shown = episodes.filter((e) => filters.every(([name, test]) => !this.active.has(name) || test(e)));
    const buttons = filters.map(([name, test]) =>
      html(
        "button",
        { "aria-pressed": this.active.has(name), click: () => this.toggle(name) },
        `${name} ${figure(episodes.filter(test).length)}`,
      ),
    );
    replaceKeepingFocus(byId("filters"), buttons);
    const missing = count > episodes.length ? `; ${figure(count - episodes.length)} more are not in this file` : "";
    replace(byId("tally"), `${figure(this.shown.length)} of ${plural(episodes.length, "episode")}${missing}`);
  }

  /** Shows `episode`, or the first one listed if the filters hide it. */
  chooseEpisode(episode, step) {
    return this.choose(this.shown.findIndex((summary) => summary.episode === episode), step);
  }

  async choose(position, step) {
    this.position = Math.max(0, Math.min(position, this.shown.length - 1));
    const summary = (this.summary = this.shown[this.position]);
    this.page = null;
    if (!summary) return this.showMessage("No episode passes these filters.");
    this.drawListing();
    if (this.chunk.number !== summary.chunk) {
      this.chunk = { number: summary.chunk, records: unpack(document.getElementsByClassName("chunk")[summary.chunk]) };
    }
    const record = (await this.chunk.records)[summary.row];
    if (summary !== this.summary) return;
    this.page = PAGES[this.transcript.kind](record, summary);
    this.go(step ?? (this.active.has("Has a blunder") ? this.nextBlunder(-1) : 0));
  }

  drawListing() {
    const start = Math.floor(Math.max(this.position, 0) / PAGE_SIZE) * PAGE_SIZE;
    const end = Math.min(start + PAGE_SIZE, this.shown.length);
    const lines = this.shown.slice(start, end).map((summary, offset) =>
      html(
        "button",
        { "aria-current": summary === this.summary, click: () => this.choose(start + offset) },
        html("span", { class: "number" }, summary.episode),
        resultLabel(summary.result),
        summary.forfeited && label("forfeit", "aids"),
        summary.opponent_forfeited && label("opponent forfeit", "aids"),
        summary.uncounted && label("not counted"),
        summary.blunders > 0 && label(`${summary.blunders} ??`, "bad"),
        quiet(summary.title ?? plural(summary.moves, "move")),
      ),
    );
    const { scrollTop } = byId("listing");
    replaceKeepingFocus(byId("listing"), lines).scrollTop = scrollTop;
    reveal(byId("listing"), lines[this.position - start]);
    replaceKeepingFocus(
      byId("pager"),
      this.shown.length > PAGE_SIZE && [
        arrow("‹", "Previous page", start > 0, () => this.choose(start - PAGE_SIZE)),
        `${figure(start + 1)} to ${figure(end)}`,
        arrow("›", "Next page", end < this.shown.length, () => this.choose(end)),
      ],
    );
  }

  /** The agent's next blunder after a step, going round to its first. */
  nextBlunder(after) {
    const blunders = this.page.steps.flatMap((step, index) => (step.blunder ? [index] : []));
    return blunders.find((index) => index > after) ?? blunders[0] ?? after;
  }

  go(wanted) {
    const { title, labels, steps } = this.page;
    const step = (this.step = Math.max(0, Math.min(wanted || 0, steps.length - 1)));
    const buttons = steps.map(({ title, tone }, index) =>
      html("button", { class: `mono ${tone ?? ""}`, "aria-current": index === step, click: () => this.go(index) }, title),
    );
    const strip = html("div", { class: "steps" }, buttons);
    const { about, labels: caveats } = this.transcript;
    const uncounted = this.summary.uncounted && label("not counted in the results");
    replaceKeepingFocus(
      byId("episode"),
      html("div", { class: "row" }, html("h3", {}, title), resultLabel(this.summary.result), uncounted, labels),
      html("p", { class: "row" }, quiet(about), caveats.map(([kind, text]) => label(text, kind))),
      steps.length > 1 &&
        html(
          "div",
          { class: "stepper" },
          arrow("‹", "Previous step", step > 0, () => this.go(step - 1)),
          arrow("›", "Next step", step < steps.length - 1, () => this.go(step + 1)),
          strip,
        ),
      steps[step].view(),
    );
    reveal(strip, buttons[step]);
    if (!byId("episode").closest("[hidden]")) {
      const place = [this.catalogue.indexOf(this.transcript), this.summary.episode, step];
      history.replaceState(null, "", `#episodes/${place.join("/")}`);
    }
  }

  /** The action of a key, if it has one. */
  action(key) {
    const turn = (by) => () =>
      this.open((this.catalogue.indexOf(this.transcript) + by + this.catalogue.length) % this.catalogue.length);
    const filter = Object.keys(FILTERS[this.transcript.kind])[Number(key) - 1];
    if (filter) return () => this.toggle(filter);
    const stepping = {
      ArrowLeft: () => this.go(this.step - 1),
      ArrowRight: () => this.go(this.step + 1),
      Home: () => this.go(0),
      End: () => this.go(Infinity),
      b: () => this.go(this.nextBlunder(this.step)),
    };
    const browsing = {
      j: () => this.choose(this.position + 1),
      k: () => this.choose(this.position - 1),
      "[": turn(-1),
      "]": turn(1),
    };
    return browsing[key] ?? (this.page && stepping[key]);
  }
}

const arrow = (symbol, name, enabled, click) =>
  html("button", { "aria-label": name, title: name, "aria-disabled": !enabled, click: () => enabled && click() }, symbol);
