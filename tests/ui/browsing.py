"""What a visitor does in Chromium. Names of controls and regions are those of the open tab."""

import mimetypes

from playwright.sync_api import expect

TABS = {"why": "Why votes disagree"}


class Browsing:
    def __init__(self, page):
        self.page, self.tab = page, "classify"

    def __getitem__(self, name):
        return self.page.locator(f"#{self.tab}-{name}")

    def open(self, tab):
        """Nobody can use a control before it is painted, and Gradio sets a new tab's controls until then."""
        self.tab = tab
        self.page.get_by_role("tab", name=TABS.get(tab, tab.capitalize())).click()
        self["status"].wait_for(state="attached")
        self.page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return self

    def upload(self, name, *files):
        self[name].locator("input[type=file]").set_input_files(files)
        return self

    def example(self, name):
        self["examples"].get_by_role("button", name=f"Example: {name}").click()
        return self

    def slide(self, name, value):
        self[name].locator("input[type=range]").fill(str(value))
        return self

    def type(self, name, text, then="Tab"):
        self.number(name).fill(text)
        if then:
            self.number(name).press(then)
        return self

    def number(self, name):
        return self[name].locator("input[type=number]")

    def give(self, how, *files, onto=None):
        """Drop or paste files, onto a region or else beside all of them."""
        (self[onto].locator(".picker") if onto else self.page.locator(".masthead")).evaluate(
            """(target, [how, files]) => {
              const data = new DataTransfer();
              for (const [name, type, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name, {type}));
              const settings = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
              target.dispatchEvent(new (how === "drop" ? DragEvent : ClipboardEvent)(how, settings));
            }""",
            [how, [[file.name, mimetypes.guess_type(file)[0] or "", list(file.read_bytes())] for file in files]],
        )
        return self

    def select(self, name, option):
        self[name].locator("input").click()
        self[name].get_by_role("option", name=option, exact=True).click()
        expect(self[name].locator("input")).to_have_value(option)
        return self

    def limit_batches(self, count):
        self.page.get_by_role("button", name="Learning settings").click()
        # As with a tab, Gradio sets the controls until they are painted.
        self["batches"].wait_for()
        return self.settle().slide("batches", count).settle()

    def press(self, title):
        """Press a button at once, as a hasty visitor would. A disabled one does nothing."""
        self.page.locator(f"#{self.tab}").get_by_role("button", name=title, exact=True).dispatch_event("click")
        return self

    def settle(self):
        """Gradio takes a few frames to pass a control's value on, and to show one."""
        self.page.wait_for_function("() => window.stabletta")
        self.page.evaluate("""async () => {
          for (let calm = 0; calm < 8; calm = document.documentElement.dataset.screen === "settled" ? calm + 1 : 0)
            await new Promise(done => requestAnimationFrame(() => setTimeout(done, 10)));
        }""")
        return self

    def screen(self):
        """The open tab's words, pictures, figures and controls."""
        self.page.wait_for_function(
            "() => [...document.querySelectorAll('.chart')].every(one => !one.offsetWidth || one.data)"
        )
        return self.page.locator(f"#{self.tab}").evaluate("""tab => {
          const all = selector => [...tab.querySelectorAll(selector)].filter(one => one.offsetParent);
          return {
            words: all(".block.region").map(one => one.querySelector(".html-container > div").innerText),
            pictures: all("img, .view div").map(one => one.src ?? getComputedStyle(one).backgroundImage),
            figures: all(".chart").map(one => one.data.map(({name, x, y, z}) => JSON.stringify([name, x, y, z]))),
            controls: all("input:not([type=file])").map(one => one.type === "checkbox" ? one.checked : one.value),
            pressed: all("[aria-pressed=true], button:disabled").map(one => one.textContent + one.title),
          };
        }""")
