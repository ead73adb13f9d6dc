"""The web pages: as files, and in a browser, where their numbers must be those of report."""

import json
import random
import re

import pytest

from harness.agents import SECOND, add_file
from harness.machine import wait_until
from harness.page import Page, open_browser
from harness.reports import by_caller, causes_recording, heap_recording, idle_calls_recording
from harness.synthetic import HOSTILE_NAMES, MS, Synthetic, hostile_recording

RIGHT, DOWN, ENTER, SHIFT = "\ue014", "\ue015", "\ue007", "\ue008"

CUT_OFF = """return [...document.querySelectorAll(arguments[0])]
    .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with open_browser() as driver:
        yield driver


@pytest.fixture
def show(machine, browser):
    """Exports a recording and opens the page. No test may upset the browser."""
    pages = []

    def export(recording, *options):
        machine.profctl("export", recording, "--format", "html", "-o", "page.html", *options)
        pages.append(Page(browser, machine.directory / "page.html"))
        return pages[-1]

    yield export
    assert pages[-1].complaints() == []


@pytest.fixture
def busy(machine):
    """Random stacks with recursion, in four events, with waits that overlap any range."""
    chance = random.Random(1)
    functions = [(f"f{index}", f"/lib/lib{index % 3}.so", line)
                 for index in range(9) for line in (10 + index, 30 + index)]
    stacks = [["main", *chance.choices(functions, k=chance.randint(1, 6))] for _ in range(200)]
    recording = Synthetic()
    for index, program in enumerate(["dd", "dd", "awk", "sh"]):
        recording.process(f"t{index}", 200 + index, f"/bin/{program}")
    for time_ns in sorted(chance.randrange(4000 * MS) for _ in range(4000)):
        event, weight, call = chance.choice(3 * [("cpu-clock", MS, None)] + [
            ("off-cpu", chance.randint(1, min(time_ns, 900 * MS)), None),
            ("syscalls", chance.randint(1, min(time_ns, MS)), chance.choice(["read", "write"])),
            ("cycles", chance.randrange(1 << 36), None)])
        recording.sample(time_ns, chance.choice(stacks), f"t{chance.randrange(4)}", event, weight,
                         call, result=chance.choice([0, 0, 7, -11]) if call else None)
    return recording.save(machine.directory / "busy.profd")


def json_table(machine, recording, *options):
    table, = json.loads(machine.profctl("report", recording, "--json", *options).stdout)["tables"]
    return table


def name_of(row):
    if row.get("idle"):
        return f"({row['folded']} idle threads)"
    return f"{row['name']} ({row['tid']})" if "tid" in row else (
        row["name"] if row["by"] == "path" else row["name"].lstrip("/"))


def report(machine, recording, dimension, *options):
    """The selected weight and count, and the rows as Page.table() gives them."""
    table = json_table(machine, recording, "--threshold", "0", "--by", dimension, *options)
    costs = ["self", "total"] if dimension in ("function", "binary") else ["self"]
    rows = {name_of(row): [row[cost]["weight"] for cost in costs] for row in table["rows"]}
    return ((table["weight"], table["samples"]),
            {name: weights for name, weights in rows.items() if any(weights)})


def selection_of(page, event, ticks, options, without=None):
    return ["--event", event, *options, *page.range_options(),
            *(word for dimension, name in ticks if dimension != without
              for word in (f"--{dimension}", name))]


def assert_agrees(machine, page, recording, event, ticks=(), options=()):
    selection = selection_of(page, event, ticks, options)
    assert page.selected() == report(machine, recording, "thread", *selection)[0] > (0, 0)
    for dimension in "program", "thread", "binary", "function", "line", "call":
        own = None if dimension == "function" else dimension
        shown = {name: weights for name, weights in page.table(dimension).items() if any(weights)}
        assert shown == report(machine, recording, dimension,
                               *selection_of(page, event, ticks, options, own))[1]


def assert_durations_agree(machine, page, recording, event, by, ticks=(), options=()):
    """A threshold makes report set idle threads apart, and this one folds nothing else."""
    options = [*options, "--threshold", "0.000001%"]
    table = json_table(machine, recording, "--by", by,
                       *selection_of(page, event, ticks, options, by))
    keys = ["weight", "samples", "p50_ns", "p90_ns", "p99_ns", "max_ns"]
    keys += ["errors"] if event == "syscalls" else []
    keys += ["bytes"] if by == "path" else []
    assert page.table("latency") == {
        name_of(row): [row["self"].get(key, 0) for key in keys] for row in table["rows"]} != {}
    table = json_table(machine, recording, "--slowest", "20",
                       *selection_of(page, event, ticks, options))
    assert page.slowest() == [
        [each["duration_ns"], each["start_ns"], f"{each['thread']} ({each['tid']})"]
        for each in table["slowest"]]


def test_the_page_is_one_closed_file(machine):
    recording = hostile_recording(machine.directory / "hostile.profd")
    page = machine.profctl("export", recording, "--format", "html").stdout
    assert re.search(r"default-src 'none';.* script-src 'sha256-[\w+/]{43}='\"", page)
    assert not re.search(r"https?:|\b(src|href|style)=|<[^>]* on\w+=\"", page)
    assert page.count("</script>") == 2
    assert "alert" not in page and "\x1b" not in page


@pytest.mark.slow
def test_numbers_follow_a_range_and_ticks_in_any_order(machine, show, busy):
    page = show(busy)
    page.choose("events", "cpu-clock")
    assert_agrees(machine, page, busy, "cpu-clock")
    whole = page.selected()

    page.drag(0.3, 0.7)
    assert 0.35 < page.selected()[0] / whole[0] < 0.5
    assert_agrees(machine, page, busy, "cpu-clock")

    ticks = [("function", "f4"), ("thread", min(page.table("thread"))), ("binary", "lib2.so"),
             ("function", "f7")]
    for count, tick in enumerate(ticks, 1):
        page.tick(*tick)
        assert_agrees(machine, page, busy, "cpu-clock", ticks[:count])
    drilled = page.selected()
    for tick in ticks + ticks[::-1]:
        page.tick(*tick)
    assert page.selected() == drilled

    page.find("#zoom").click()
    for event in "off-cpu", "cycles", "syscalls":
        page.choose("events", event)
        assert_agrees(machine, page, busy, event, ticks)
        assert bool(page.text("#call-table")) == (event == "syscalls")
    page.tick("call", "read")
    assert_agrees(machine, page, busy, "syscalls", ticks + [("call", "read")])

    page.find("#clear").click()
    page.choose("events", "cpu-clock")
    assert page.selected() == whole


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_random_selection_agrees_with_report(machine, show, busy, seed):
    chance = random.Random(seed)
    event = ["cpu-clock", "off-cpu", "syscalls"][seed % 3]
    page = show(busy)
    page.choose("events", event)
    page.type_range(f"{chance.randrange(1500)}ms", f"{chance.uniform(2, 3.9):.3f}")
    ticks = []
    for dimension in chance.choices(["program", "thread", "binary", "function", "line"], k=3):
        name = chance.choice([name for name, costs in page.table(dimension).items() if costs[0]])
        tick = dimension, f"/{name}" if dimension == "line" else name
        if tick not in ticks:
            page.tick(dimension, name)
            ticks.append(tick)
    assert_agrees(machine, page, busy, event, ticks)
    if event != "cpu-clock":
        for by in "thread", "program", "caller":
            page.choose("latency-by", by)
            assert_durations_agree(machine, page, busy, event, by, ticks)
        ticks.append(("caller", chance.choice(sorted(page.table("latency")))))
        page.tick("latency", ticks[-1][1])
        assert_agrees(machine, page, busy, event, ticks)
        assert_durations_agree(machine, page, busy, event, "caller", ticks)


@pytest.mark.slow
@pytest.mark.parametrize("event, by, first", [("off-cpu", "waker", "janitor: rebuild_cache"),
                                              ("syscalls", "path", "/srv/big.dat")])
def test_wakers_and_paths_agree_with_report(machine, show, event, by, first):
    path = causes_recording(machine.directory / "causes.profd")
    page = show(path)
    page.choose("events", event)
    page.choose("latency-by", by)
    assert next(iter(page.table("latency"))) == first
    assert_durations_agree(machine, page, path, event, by)
    page.type_range("1.5", "16.42")
    page.tick("latency", first)
    assert page.selected() == report(machine, path, by, f"--{by}", first, *page.range_options())[0]
    assert_durations_agree(machine, page, path, event, by, [(by, first)])
    assert page.script("return document.querySelector('#slowest-table tbody tr').lastChild"
                       ".textContent") == first


@pytest.mark.slow
def test_many_short_runs_of_one_program_are_pointed_at(root, show):
    script = ("for i in $(seq 200); do dd if=/dev/zero of=/dev/null bs=1M count=50 status=none; "
              "done; awk 'BEGIN { while (i++ < 500000); }'")
    root.profctl("run", "-o", "dd.profd", "--", "sh", "-c", script)
    page = show("dd.profd")
    name, [weight] = next(iter(page.table("program").items()))
    assert name == page.text("#legend li") == "dd" and weight > page.selected()[0] / 2


@pytest.mark.slow
def test_a_long_name_loses_its_package_and_keeps_its_method(machine, show):
    recording = Synthetic()
    for name in f"com.{20 * 'shop.'}Cart.total", f"lib{50 * 'z'}.so+0x4970":
        recording.sample(0, [name])
    page = show(recording.save(machine.directory / "long.profd"))
    for width in 1280, 420:
        with page.width(width):
            cut = page.script(CUT_OFF, "#function-table :is(.stem, .suffix)")
            assert cut == [f"lib{50 * 'z'}.so"]
            assert page.text("#function-table .stem") == "Cart.total"


@pytest.mark.slow
def test_a_stall_among_idle_threads_is_found(machine, show):
    samples = [(second * 1000 * MS, ["main", "rest"], f"pool{index}", "off-cpu", 1000 * MS)
               for index in range(8) for second in (1, 2, 3, 4)]
    samples += [(index * MS, ["main", "work"], "worker") for index in range(1, 1001)]
    samples += [(time_ms * MS, ["main", "lookup"], "worker", event, length_ms * MS)
                for time_ms, event, length_ms in [
                    (2000, "off-cpu", 1000), (2500, "off-cpu", 500), (3500, "runnable", 1000),
                    (3700, "off-cpu", 1), (3800, "off-cpu", 2)]]
    recording = Synthetic()
    for sample in sorted(samples):
        recording.sample(*sample)
    path = recording.save(machine.directory / "stall.profd")
    page = show(path)

    def lane(index):
        return [page.pixel("#lanes", across, 27 * index + 21) for across in (0.2, 0.45, 0.78)]

    (ran, blocked, runnable), pool = lane(0), lane(1)
    assert ran != blocked != runnable != ran and pool == 3 * [blocked]
    assert page.text("#lanes-range") == "1–6 of 9"
    page.find("#lanes-on").click()
    assert page.text("#lanes-range") == "7–9 of 9" and lane(0) == pool

    page.choose("events", "off-cpu")
    assert list(page.table("latency")) == ["lookup", "(8 idle threads)"]
    assert page.slowest()[0] == [1500 * MS, 1000 * MS, "worker (100)"]
    for limits in ("", ""), ("1.2", "1.4"), ("2.2", "3.75"):
        page.type_range(*limits)
        assert_durations_agree(machine, page, path, "off-cpu", "caller")
    page.find("#slowest-table button").click()
    assert page.selected() == (1500 * MS, 1)
    assert page.text("#selected").endswith("of off-cpu in 1 wait")
    assert list(page.frames()) == ["main", "main lookup"]

    options = ["--from", "1.2", "--to", "1.4"]
    page = show(path, "--event", "off-cpu", *options)
    assert_durations_agree(machine, page, path, "off-cpu", "caller", options=options)


@pytest.mark.slow
def test_the_slowest_calls_are_not_those_of_idle_threads(machine, show):
    path = idle_calls_recording(machine.directory / "calls.profd")
    page = show(path)
    assert page.slowest() == [[50 * MS, 450 * MS, "worker (100)"]]
    assert_durations_agree(machine, page, path, "syscalls", "caller")


@pytest.mark.slow
def test_the_chart_of_a_history_tells_the_time_of_day(machine, show):
    machine.env["TZ"] = "IST-5:30"
    add_file(machine.directory / "history", 1_700_000_000, 300,
             lambda recording, second: recording.sample(second * SECOND, ["main"]))
    page = show("history")
    assert page.text("#subtitle").startswith("2023-11-15 03:43:20 IST")
    page.script("const pen = document.querySelector('#timeline').getContext('2d');"
                "window.labels = []; pen.fillText = (text) => labels.push(text)")
    page.type_range("1", "")
    page.settle()
    assert {"03:44:00", "03:48:00"} <= set(page.script("return labels"))
    assert "Complete" in page.text("#facts")
    add_file(machine.directory / "history", 1_700_000_400, 1,
             lambda recording, _: recording.sample(0, ["main"]))
    assert "With gaps" in show("history").text("#facts")


@pytest.mark.slow
def test_the_address_holds_the_view(show, busy):
    page = show(busy)

    def view():
        page.settle()
        return page.script("return [document.querySelector('main').innerText, ...[...document"
                           ".querySelectorAll(':checked, #from, #to, #flame-search')]"
                           ".map((input) => input.parentNode.textContent + input.value)]")

    views = [view()]
    for act in (lambda: page.choose("events", "syscalls"), lambda: page.drag(0.3, 0.7),
                page.find("#zoom").click, lambda: page.type_range("1.5", "2.5"),
                lambda: page.tick("function", "f4"), lambda: page.tick("program", "dd"),
                lambda: page.choose("latency-by", "call"),
                lambda: page.choose("stack-by", "binary"),
                lambda: page.choose("flame-arrangement", "callers"),
                lambda: page.click_frame(0.02, 2),
                lambda: page.find("#flame-search").send_keys("f1 &#=%")):
        act()
        page.script("document.querySelector('#function-table tbody')"
                    ".dispatchEvent(new Event('mouseleave'))")
        views.append(view())
        assert views[-1] not in views[:-1]
    link = page.driver.current_url
    for earlier in views[-2::-1]:
        page.back()
        assert view() == earlier
    page.visit(link)
    assert view() == views[-1]

    page.find("#clear").click()
    assert page.driver.current_url.endswith("#event=syscalls&by=binary&durations=call")
    assert not page.find("#flame-reset").is_enabled()
    nonsense = "event=x&from=9e9&by=__proto__&thread=%ff&flame=toString&frame=x"
    page.visit(f"{link.split('#')[0]}#{nonsense}")
    assert view() == views[0]


@pytest.mark.slow
def test_the_page_works_in_a_frame_that_has_no_address(machine, show, busy):
    page = show(busy, "--event", "cpu-clock")
    page.driver.get("about:blank")
    page.script("document.body.append(Object.assign(document.createElement('iframe'),"
                "{sandbox: 'allow-scripts', srcdoc: arguments[0], width: 1280, height: 900}))",
                (machine.directory / "page.html").read_text())
    page.driver.switch_to.frame(0)
    wait_until(lambda: page.script("return document.body?.dataset.state"))
    page.tick("program", "dd")
    assert page.selected() == report(machine, busy, "thread", "--event", "cpu-clock",
                                     "--program", "dd")[0]
    page.driver.switch_to.default_content()


@pytest.mark.slow
def test_a_typed_range_is_read_as_report_reads_it_or_refused(show, busy):
    page = show(busy)
    page.type_range("500ms", "1s 250MS")
    assert page.range_options() == ["--from", "0.5", "--to", "1.25"]
    selected = page.selected()
    for start, end, cause in [("1,5", "", "“1,5” is not a time"), ("", "1s30", "not a time"),
                              ("-1", "", "not a time"), ("2", "1", "must end after"),
                              ("1m", "", "covers only")]:
        page.type_range(start, end)
        assert cause in page.text("#range-error") and page.selected() == selected
    page.type_range("", "")
    assert page.text("#range-error") == "" and page.selected() > selected


@pytest.mark.slow
def test_merged_trees_are_those_of_report(machine, show):
    chance = random.Random(2)
    recording = Synthetic()
    for index in range(25):
        recording.sample(index * MS, ["main", *chance.choices("abc", k=chance.randint(1, 4))])
    path = recording.save(machine.directory / "small.profd")
    page = show(path)
    page.tick("function", "b")
    for arrangement, *options in (["inverted", "--bottom-up"], ["callers", "--callers", "b"],
                                  ["callees", "--callees", "b"], ["top-down", "--top-down"]):
        page.choose("flame-arrangement", arrangement)
        expected, names = {}, []
        for row in json_table(machine, path, "--function", "b", *options)["rows"]:
            names[row["depth"]:] = [row["name"]]
            expected[" ".join(names)] = row["total"]["weight"] / MS
        assert {frame: float(re.search(r"\((.*) ms", cost)[1])
                for frame, cost in page.frames().items()} == expected


@pytest.mark.slow
@pytest.mark.parametrize("arrangement", ["top-down", "inverted"])
def test_search_brings_each_match_into_view(machine, show, arrangement):
    recording = Synthetic()
    recording.sample(0, ["main", "hot"], weight=10_000 * MS)
    recording.sample(1, ["main", *100 * ["deep"], "needle1", *100 * ["deep"]], weight=2 * MS)
    recording.sample(2, ["main", "other", "needle2", "leaf"])
    page = show(recording.save(machine.directory / "needles.profd"))
    page.choose("flame-arrangement", arrangement)
    page.find("#flame-search").send_keys("needle")
    for keys, number in ([ENTER], 1), ([ENTER], 2), ([ENTER], 1), ([SHIFT, ENTER], 2):
        page.find("#flame-search").send_keys(*keys)
        assert page.text("#flame-matches") == f"<0.1% matched · {number} of 2"
        assert page.text("#flame-detail").startswith(f"needle{number} ")
        assert page.script("""
            const flame = document.querySelector("#flame");
            const {top, height} = flame.getBoundingClientRect();
            const {data} = flame.getContext("2d").getImageData(flame.width - 20, 0, 1, height);
            const y = data.findIndex((_, i) => i % 4 === 0 &&
                                     String(data.subarray(i, i + 3)) === "247,155,232") / 4;
            return y >= 0 && top + y >= 0 && top + y < innerHeight;""")


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 420])
def test_numbers_can_be_read_and_a_tick_moves_nothing(machine, show, busy, width):
    page = show(busy)
    with page.width(width):
        page.choose("events", "syscalls")
        for dimension, index in ("thread", -1), ("function", -2), ("binary", 1), ("program", 0):
            name = list(page.table(dimension))[index]
            page.script("arguments[0].scrollIntoView({block: 'center'})", page.row(dimension, name))
            place = page.row(dimension, name).location
            page.tick(dimension, name)
            assert page.row(dimension, name).location == place
        assert page.script(CUT_OFF, ".number, #legend li") == []
        assert page.script("return document.documentElement.scrollWidth") <= width

        recording = Synthetic()
        recording.sample(0, [("main", "/bin/server", 12345)], 60 * "t")
        page = show(recording.save(machine.directory / "long.profd"))
        page.script("document.querySelector('#line-table .stem').append('x'.repeat(80))")
        assert page.text("#line-table .suffix") == ":12345"
        assert page.script(CUT_OFF, ".name:has(.suffix)") == []

        machine.profctl("diff", busy, busy, "-o", "diff.html")
        page = Page(page.driver, machine.directory / "diff.html")
        assert page.script(CUT_OFF, ".number, .legend li") == []


@pytest.mark.slow
def test_an_exported_selection_cuts_waits_as_report_does(machine, show, busy):
    options = ["--from", "1s", "--to", "2.5s", "--exclude-thread", "t0"]
    page = show(busy, "--event", "off-cpu", *options)
    assert_agrees(machine, page, busy, "off-cpu", options=options)
    assert_durations_agree(machine, page, busy, "off-cpu", "caller", options=options)
    assert "not all exported" in page.text("#facts")


@pytest.mark.slow
def test_the_keyboard_does_it_all(machine, show, busy):
    page = show(busy, "--event", "cpu-clock")
    page.find("#timeline").send_keys(RIGHT, RIGHT, RIGHT, SHIFT, RIGHT)
    page.settle()
    assert page.range_options() == ["--from", "0.2", "--to", "0.8"]
    page.find("#to").send_keys("5", ENTER)
    assert page.range_options() == ["--from", "0.2", "--to", "0.85"]

    second = page.text("#binary-table tbody tr:nth-child(2) .name")
    page.find("#binary-table [tabindex='0']").send_keys(DOWN, " ")
    assert page.script("return document.activeElement.checked")
    assert_agrees(machine, page, busy, "cpu-clock", [("binary", second)])

    page.find("#flame").send_keys(DOWN, ENTER, "/", "F3")
    assert page.text("#flame-detail").startswith("main · server · total 100%")
    share = page.table("function")["f3"][1] / page.selected()[0]
    assert page.text("#flame-matches") == f"{share:.1%} matched"


@pytest.mark.slow
def test_the_chart_and_the_flame_graph_draw_what_happened(machine, show):
    recording = Synthetic()
    for index in range(1000):
        if index == 800:
            recording.lose(700 * MS, 800 * MS, 42)
        early = index < 250
        recording.sample(index * MS, ["main", "early" if early else "late"], "a" if early else "b",
                         whole=index % 10 > 0)
    recording.sample(1000 * MS, ["main"], "c", "off-cpu", 500 * MS)
    page = show(recording.save(machine.directory / "cut.profd", complete=False))
    facts = page.text("#facts")
    assert "90.0%\nwhole stacks" in facts and "42\nsamples lost\nCut short" in facts
    page.choose("events", "off-cpu")
    assert "100%\nwhole stacks" in page.text("#facts")
    page.choose("events", "cpu-clock")

    def chart(down):
        return [page.pixel("#timeline", across, down) for across in (0.2, 0.45, 0.76, 0.9)]

    load, waits, losses = chart(100), chart(176), chart(192)
    assert load[0] != load[1] == load[2] == load[3]
    assert waits[0] == waits[1] != waits[2] == waits[3]
    assert losses[0] == losses[1] == losses[3] != losses[2]
    page.tick("thread", "a (100)")
    assert chart(100)[:2] == [load[0], [0, 0, 0]]
    page.find("#clear").click()

    assert page.pixel("#flame", 0.7, 45) != page.pixel("#flame", 0.8, 45)
    page.click_frame(0.8, 2)
    assert page.text("#flame-detail").startswith("early · server · total 25.0% (250 ms)")
    assert page.pixel("#flame", 0.7, 45) == page.pixel("#flame", 0.8, 45)

    light = page.find("body").value_of_css_property("background-color")
    page.find("#theme").click()
    assert page.find("body").value_of_css_property("background-color") != light


@pytest.mark.slow
def test_interrupts_have_lanes_that_follow_threads_but_not_calls(machine, show):
    recording = Synthetic()
    stack = [("main", "/bin/server", 7)]
    for index in range(1, 1001):
        recording.sample(index * MS, stack, "a" if index <= 500 else "b")
        if index <= 300:
            recording.sample(index * MS, stack, "a", "hardirqs", MS // 10, "eth0")
        if index > 700:
            recording.sample(index * MS, stack, "b", "softirqs", MS // 5, "NET_RX")
    path = recording.save(machine.directory / "irqs.profd")
    page = show(path)

    def lanes():
        """Whether each is marked early and late. Neither has anything in the middle."""
        return [[page.pixel("#timeline", across, down) != page.pixel("#timeline", 0.53, down)
                 for across in (0.2, 0.9)] for down in (176, 192)]

    assert lanes() == [[True, False], [False, True]]
    page.choose("events", "hardirqs")
    page.tick("call", "eth0")
    assert_agrees(machine, page, path, "hardirqs", [("call", "eth0")])
    assert lanes() == [[True, False], [False, True]]
    page.tick("thread", "a (100)")
    assert lanes() == [[True, False], [False, False]]


@pytest.mark.slow
def test_hostile_names_stay_text(machine, show):
    page = show(hostile_recording(machine.directory / "hostile.profd"))
    assert set(page.table("function")) == {"main", *HOSTILE_NAMES.values()}
    ticked = ["main", *HOSTILE_NAMES.values()]
    for shown in ticked:
        page.tick("function", shown)
    assert re.fullmatch(r"[\w%+*.=&-]+", page.driver.current_url.split("#")[1], re.ASCII)
    page.visit(page.driver.current_url)
    assert page.text("#chips").split("\n") == [f"× function {shown}" for shown in ticked]
    page.click_frame(0.05, 2)
    assert page.driver.title == r"</title>\x1b]0;owned\x07 · profd"
    assert page.script("return document.querySelectorAll('script, img, pre *').length") == 2


@pytest.mark.slow
def test_extremes_of_depth_and_width(machine, show):
    recording = Synthetic()
    recording.sample(0, 4096 * ["deep"], weight=1000 * MS)
    for index in range(300):
        recording.sample(index, [f"wide{index}"], thread=f"t{index}")
    page = show(recording.save(machine.directory / "extreme.profd"))
    assert page.table("function")["deep"] == [1000 * MS, 1000 * MS]
    assert page.text("#function-table tfoot").split() == ["251", "more", "251", "ms", "19.3%"]
    page.find("#function-table input[type=search]").send_keys("wide299")
    assert page.table("function") == {"wide299": [MS, MS]}
    page.script("document.querySelector('#flame-scroller').scrollTop = 1e6")
    page.settle()
    page.click_frame(0.5, 10)
    assert page.text("#flame-detail").startswith("deep")


@pytest.mark.slow
def test_a_page_that_was_cut_short_says_so(machine, browser, busy):
    path = machine.directory / "torn.html"
    whole = machine.profctl("export", busy, "--format", "html").stdout
    path.write_text(whole[:-2000])
    assert "export it again" in Page(browser, path, state="failed").text("#subtitle")


@pytest.mark.slow
def test_the_differential_flame_graph_tells_change_from_noise(machine, browser):
    for name, counts in ("before", (500, 300, 200, 0)), ("after", (1010, 200, 0, 790)):
        recording = Synthetic()
        for function, count in zip(("same", "shrank", "gone", "new"), counts):
            for _ in range(count):
                recording.sample(recording.time_ns + MS, ["main", function])
        recording.save(machine.directory / name)
    machine.profctl("diff", "before", "after", "--compare", "share", "-o", "diff.html")
    page = Page(browser, machine.directory / "diff.html")

    same, new, shrank = (page.pixel("#flame", across, 45) for across in (0.4, 0.8, 0.99))
    assert same == page.pixel("#flame", 0.5, 9)
    assert new[0] > new[2] + 50 and shrank[2] > shrank[0] + 50
    assert re.match(r"newserver 0% 39\.5% \+39\.5 ", page.text("#changes tbody"))
    assert "sameserver 50.0% 50.5% ≈ +0.5" in page.text("#changes tbody")
    page.choose("flame-width", "before")
    page.click_frame(0.9, 2)
    assert re.match(r"gone .*before 20\.0% .* after 0% .* −20\.0 ", page.text("#flame-detail"))
    assert page.complaints() == []

    machine.profctl("diff", "before", "after", "--compare", "total", "--fail-above", "20%",
                    "--thread", "main", "-o", "cost.html", status=1)
    page = Page(browser, machine.directory / "cost.html")
    assert page.text("#gate").startswith("Regression: the whole grew by 100.0%, and new grew")
    assert page.text("#filters code") == "--event cpu-clock --thread main"
    assert "sameserver 500 ms 1.01 s +51.0% " in page.text("#changes tbody")
    assert page.complaints() == []


@pytest.mark.slow
def test_retained_memory_follows_the_range(machine, show):
    heap = heap_recording(machine.directory / "heap.profd")
    page = show(heap)
    page.choose("events", "retained")
    # The cache raises the middle of the chart above both its ends.
    early, middle, late = (page.pixel("#timeline", across, 60) for across in (0.15, 0.5, 0.9))
    assert early == late != middle
    for start, end in ("", ""), ("", "400ms"), ("150ms", "200ms"):
        page.type_range(start, end)
        page.settle()
        ours = by_caller(machine, heap, *page.range_options())[1]
        assert {name: own for name, (own, _) in page.table("function").items() if own} == ours
    assert "50.0 KiB" in page.text("#selected")
    page.type_range("", "400ms")
    page.settle()
    assert "1.00 MiB" in page.text("#function-table") and page.script(CUT_OFF, ".number") == []
