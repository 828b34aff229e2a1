"""The report in headless Chromium. Every test also fails on a script error or a request."""

import json
import shutil
from dataclasses import asdict, replace

import pytest
from playwright.sync_api import expect, sync_playwright

from outplay.evaluation.config import EvalConfig
from outplay.evaluation.report.config import ReportConfig
from outplay.evaluation.report.stage import write_report
from outplay.evaluation.stage import evaluate
from outplay.storage.files import as_lines, read_lines

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
MARKUP = "</script><script>window.harmed=1</script><img src=x.png onerror='window.harmed=1'>$\\x$"
REPLIES = [MARKUP, "=SUM(A1:A9)", "start" + "x" * 1_000_000 + "end", "", "\ud83d"]
MATCHES, ODD_MATCHES, VOID_MATCHES, PROBLEMS = range(4)

expect.set_options(timeout=30_000)


def call(reply):
    sent = {"purpose": "think", "messages": [["user", "Your move?"]], "odds": {MARKUP: 1.0}}
    return sent | {"replies": [reply], "prompt_tokens": 3, "reply_tokens": 2}


def node(action, visits, *children):
    figures = {"visits": visits, "value": 0.5, "reward": 0.1, "details": {"confidence": 0.875}}
    return {"action": action, "state": f"after {action}", "children": children} | figures


def odd_match(real):
    moves = [
        real["moves"][0] | {"calls": [call(reply)], "memory": f"{MARKUP} {index // 2}"}
        for index, reply in enumerate(REPLIES)
    ]
    moves[-1] |= {"move": None, "board": MARKUP}
    forfeit = {"episode": 0, "agent_seat": 0, "forfeited_by": 0, "returns": [-1, 1]}
    return real | forfeit | {"moves": moves, "players": [MARKUP, "random"]}


def make_void_match(real):
    """RAP plays its less visited child, then the agent forfeits with an illegal move."""
    first = real["moves"][0] | {"move": "<C1R1>"}
    tree = node(None, 9, node("<C1R1>", 2), node("<C2R2>", 6))
    thought = call("<C1R1>") | {"reasonings": [MARKUP], "finish_reasons": ["length"]}
    moves = [first | {"tree": tree}, first | {"calls": [thought]}]
    forfeit = {"episode": 0, "agent_seat": 0, "forfeited_by": 0, "returns": [-1, 1]}
    return real | forfeit | {"moves": moves, "void": True}


def problem(episode):
    trials = [
        {"transcript": "first try", "feedback": "Wrong.", "success": False, "reflection": "Add."},
        {"transcript": "second try", "feedback": "", "success": bool(episode)},
    ]
    tree = node(None, 9, node("rare", 2, node("hidden", 1)), node("usual", 6, node(MARKUP, 5)))
    asked = {"episode": episode, "title": MARKUP, "problem": "2 + 2?", "answer": None}
    candidates = [{"text": "Search(", "usable": False, "votes": 2, "perplexity": 1.5}]
    step = {"kind": "decide", "request": "Next?", "reply": "Stop", "candidates": candidates}
    link = {"title": MARKUP, "text": MARKUP, "url": "javascript:window.harmed=1"}
    asked |= {"steps": [step | {"cited": [1]}], "cited": [1, 2], "links": {"1": link}}
    samples = call("") | {"purpose": "1 decide", "replies": ["Search(", "Stop"]}
    asked |= {"selected_actions": ["usual", MARKUP], "calls": [call("4"), samples]}
    return asked | {"success": bool(episode), "trials": trials, "tree": tree}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Real matches, to which go odd replies, problems, and rows for every kind of chart."""
    folder = tmp_path_factory.mktemp("report") / "run"
    config = EvalConfig(str(folder), agent="random", games=["tic_tac_toe"], matches=240)
    first, *rest = evaluate(config).rows
    real = next(read_lines(folder / "transcripts/tic_tac_toe.jsonl"))
    (folder / "transcripts/unusual.jsonl").write_text(as_lines([odd_match(real)]))
    (folder / "transcripts/void.jsonl").write_text(as_lines([make_void_match(real)]))
    (folder / "refusals").mkdir(exist_ok=True)
    (folder / "refusals/void.jsonl").write_text(as_lines([{"episode": 1, "refusal": MARKUP}]))
    (folder / "transcripts/word_problems.jsonl").write_text(as_lines(map(problem, range(2))))
    named = replace(first, agent=MARKUP, model=MARKUP, aids=MARKUP, task=MARKUP, protocol=MARKUP)
    rows = [first, *rest, named, replace(named, metric="tokens_per_move", value=90.0)]
    rows += [replace(named, task="nim"), replace(named, metric=MARKUP, variant="trial 1")]
    (folder / "results.json").write_text(json.dumps(list(map(asdict, rows))))
    return folder


@pytest.fixture(scope="module")
def report(run):
    twin = shutil.copytree(run, run.with_name("twin <b>"))
    return write_report(ReportConfig([str(run), str(twin)], str(run.with_name("report.html"))))


@pytest.fixture(scope="module")
def browser(needs, report):
    """It starts after the matches are played, because Playwright holds the event loop."""
    chromium = needs(shutil.which("chromium"), "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, report):
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def visit(*place):
        page.goto(f"{report.as_uri()}#{'/'.join(map(str, place))}")
        if place[0] == "episodes":
            expect(page.locator("#episode h3")).to_be_visible()
        return page

    yield visit
    assert page.evaluate("window.harmed") is None
    assert not errors
    assert {url for url in requests if not url.startswith("data:")} == {report.as_uri()}
    page.close()


@pytest.fixture(scope="module")
def played(run):
    records = read_lines(run / "transcripts/tic_tac_toe.jsonl")
    return sorted(records, key=lambda record: record["episode"])


def test_every_part_shows_and_fits_a_wide_and_a_narrow_screen(visit):
    page = visit("leaderboard")
    titles = page.locator("nav a").all_inner_texts()
    assert titles == ["Leaderboard", "Comparison", "Cost", "Trials", "Episodes", "Runs"]
    for width in (1400, 390):
        page.set_viewport_size({"width": width, "height": 800})
        for title in titles:
            page.get_by_role("link", name=title, exact=True).click()
            expect(page.locator("section:visible")).to_have_attribute("data-tab", title.lower())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (
        page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 2
    )


def test_a_task_has_a_board_of_its_own(visit):
    page = visit("leaderboard")
    expect(page.locator(".overview b").first).to_have_text(MARKUP)
    page.get_by_role("button", name="nim").click()
    expect(page.locator(".overview")).to_be_hidden()
    expect(page.locator("[data-title=nim] .label.aids")).to_have_text(f"aids: {MARKUP}")


def test_keys_step_through_boards_and_matches(visit, played):
    page = visit("episodes", MATCHES, 99, 0)
    swap = str.maketrans("XO", "OX")  # the agent has seat 1, and its prompts call it X
    for board in [*(move["board"] for move in played[99]["moves"]), played[99]["final_board"]]:
        assert page.locator(".drawing").text_content() == board.translate(swap) + "\n"
        page.keyboard.press("ArrowRight")
    last = zip(played[99]["moves"][-1]["board"], played[99]["final_board"], strict=True)
    changed = [now.translate(swap) for then, now in last if now != then]
    assert page.locator("mark").all_text_contents() == changed
    page.keyboard.press("j")
    expect(page.locator("#episode h3")).to_have_text("Match 100")
    expect(page.locator("#pager")).to_contain_text("101 to 200")
    page.keyboard.press("ArrowRight")
    page.reload()
    expect(page.locator(".played")).to_have_text(played[100]["moves"][1]["move"])
    page.select_option("#run", "twin <b>")
    page.wait_for_url("**#episodes/4/100/0")


def test_filters_find_losses_blunders_and_forfeits(visit, played):
    def blunders(match):
        own = ((i, m) for i, m in enumerate(match["moves"]) if m["seat"] == match["agent_seat"])
        return [index for index, move in own if move.get("blunder")]

    page = visit("episodes")
    lost = [match for match in played if match["returns"][match["agent_seat"]] < 0]
    page.keyboard.press("1")
    expect(page.locator("#tally")).to_have_text(f"{len(lost)} of 240 episodes")
    page.keyboard.press("1")
    page.get_by_role("button", name="Has a blunder").click()
    flawed = list(filter(blunders, played))
    expect(page.locator("#tally")).to_have_text(f"{len(flawed)} of 240 episodes")
    match = next(match for match in flawed if len(blunders(match)) > 1)
    page.locator("#listing button").nth(flawed.index(match)).click()
    for index in blunders(match):
        page.wait_for_url(f"**#episodes/0/{match['episode']}/{index}")
        expect(page.locator(".blunder")).to_contain_text(match["moves"][index]["best"][0])
        page.keyboard.press("b")
    page.keyboard.press("3")
    page.keyboard.press("2")
    expect(page.locator("#episode")).to_have_text("No episode passes these filters.")
    page.keyboard.press("]")
    expect(page.locator("#tally")).to_have_text("1 of 1 episode")


def test_odd_replies_are_shown_as_text(visit):
    page, shown, rewritten = visit("episodes", ODD_MATCHES, 0, 0), [], []
    for _ in REPLIES:
        shown.append(page.locator(".reply").text_content())
        rewritten.append(page.get_by_text("rewritten").count())
        assert page.locator(".memory").text_content().startswith(MARKUP)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not page.locator("#episode img, #episode script").count()
        page.keyboard.press("ArrowRight")
    assert shown[:2] == REPLIES[:2] and shown[3] == "(empty)"
    assert shown[2].startswith("startx") and shown[2].endswith("xend")
    assert "950,008 characters are only in the transcript" in shown[2]
    assert rewritten == [0, 0, 1, 0, 1]


def test_a_problem_shows_its_tree_and_trials(visit):
    page = visit("episodes", PROBLEMS, 0, 0)
    expect(page.locator("#episode h3")).to_have_text(MARKUP)
    assert page.locator(".tree g.main title").all_text_contents() == ["start", "usual", MARKUP]
    expect(page.locator(".tree g")).to_have_count(4)
    page.locator(".tree g", has_text="rare").click()
    expect(page.locator(".tree g")).to_have_count(5)
    expect(page.locator(".node")).to_contain_text("confidence0.875after rare")
    page.keyboard.press("ArrowRight")
    assert page.locator(".text").all_text_contents() == ["first try", "Wrong.", "Add."]
    page.keyboard.press("End")
    expect(page.locator("#episode")).to_contain_text("2 votes · perplexity 1.5 · malformedSearch(")
    page.get_by_role("button", name="Solved 1").click()
    expect(page.locator("#episode .label").first).to_have_text("solved")


def test_viewer_shows_a_void_match_and_its_illegal_move(visit):
    page = visit("episodes", VOID_MATCHES, 0, 0)
    expect(page.locator("#episode .label").first).to_have_text("void")
    expect(page.get_by_role("button", name="Lost 0")).to_be_visible()
    assert page.locator(".tree g.main title").all_text_contents() == ["start", "<C1R1>"]
    page.keyboard.press("ArrowRight")
    expect(page.locator(".steps [aria-current=true]")).to_have_text("<C1R1> forfeit")
    expect(page.locator("#episode")).to_contain_text("Forfeit. <C1R1> is not legal")
    expect(page.locator("#episode")).to_contain_text("Truncated at the token limit.")
    page.get_by_text("Reasoning").click()
    expect(page.locator(".reasoning")).to_have_text(MARKUP)
    page.get_by_text("1 episode refused by the server").click()
    expect(page.locator("#refusals dd")).to_have_text(MARKUP)


def test_viewer_summarizes_a_search_call_by_the_step_taken(visit):
    page = visit("episodes", PROBLEMS, 0, 0)
    summary = page.locator("summary", has_text="1 decide")
    expect(summary).to_have_text("1 decide 3 + 2 tokens · 2 replies · Stop")


def test_viewer_reports_a_link_to_a_missing_episode(visit):
    page = visit("episodes")
    for address, message in (
        ("0/240/0", "Episode 240 of tic_tac_toe is not in this report."),
        ("99/0/0", "This report has no such transcript."),
    ):
        page.evaluate("(address) => { location.hash = `episodes/${address}` }", address)
        expect(page.locator("#episode")).to_have_text(message)


def test_viewer_keeps_the_focus_on_the_step_button(visit):
    page = visit("episodes", MATCHES, 0, 0)
    page.get_by_role("button", name="Next step").focus()
    for step in (1, 2):
        page.keyboard.press("Enter")
        page.wait_for_url(f"**#episodes/0/0/{step}")


def test_viewer_lists_transcripts_that_the_size_limit_leaves_out(browser, run, tmp_path):
    config = ReportConfig([str(run)], str(tmp_path / "small.html"), viewer_megabytes=0.0001)
    with browser.new_page() as page:
        page.goto(f"{write_report(config).as_uri()}#episodes")
        expect(page.locator(".notice:visible")).to_contain_text("The viewer leaves out")
        page.select_option("#transcript", label="tic_tac_toe (left out)")
        expect(page.locator("#episode")).to_contain_text("No episode of tic_tac_toe")


def test_leaderboard_defines_its_terms(visit):
    page = visit("leaderboard")
    page.get_by_text("Definitions of the metrics").click()
    assert {"NRA ↑", "base"} <= set(page.locator(".definitions dt").all_inner_texts())
