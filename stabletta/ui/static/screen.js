// The browser's half of ui/screen: it holds the choices, and shows the server's drawing of them.
// One request is under way at a time, so replies cannot overtake each other.
// <html data-screen> is "changed" until the choices are drawn, then "working" or "settled"; or it is "offline".
window.stabletta = (() => {
  const POLL_MS = 200, RETRY_MS = 1000, PATIENCE_MS = 30000;
  const visitor = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const choices = {}, uploads = {}, regions = {}, painters = {};
  const displayed = {}, presses = [];
  let layout, updateControls, updates = {}, derived = {};
  let edits = 0, drawnEdits = -1, quietUntil = 0, wake = () => {};

  const sleep = ms => new Promise(done => setTimeout(done, ms));
  const setState = state => { document.documentElement.dataset.screen = state; };
  const fullName = name => layout.shared.includes(name) ? name : `${choices.tab ?? layout.tab}-${name}`;

  function changed(wait = 0) {
    edits++;
    quietUntil = performance.now() + wait;
    if (document.documentElement.dataset.screen !== "offline") setState("changed");
    wake();
  }

  // A value of null returns a choice to its default, and the value "?" takes what its control shows now.
  function choose(values, wait = 0) {
    for (const [name, value] of Object.entries(values)) {
      const choice = layout ? fullName(name) : name;
      choices[choice] = value === "?" ? displayed[choice]?.value : value;
      delete derived[choice]?.value;
    }
    changed(wait);
  }

  function enter(control, value, also, wait) {
    (displayed[control] ??= {}).value = value;
    delete updates[control]?.value;
    delete derived[control]?.value;
    choose(also, wait);
    choices[layout.controls[control]] = value ?? "";
  }

  // Controls show the choices too, with the settings that the drawing gave them.
  function syncControls() {
    for (const [control, choice] of Object.entries(layout.controls)) {
      if (!control.startsWith(`${choices.tab ?? layout.tab}-`)) continue;
      for (const [key, value] of Object.entries({value: choices[choice], ...derived[control]})) {
        const same = JSON.stringify(value) === JSON.stringify(displayed[control]?.[key] ?? "");
        if (value !== undefined && !same) (displayed[control] ??= {})[key] = (updates[control] ??= {})[key] = value;
      }
    }
    if (Object.keys(updates).length) updateControls();
  }

  function controlUpdates() {
    const all = Object.keys(layout.controls).map(control => ({__type__: "update", ...updates[control]}));
    updates = {};
    return all;
  }

  function mount(name, element, props, hasChart) {
    const plot = hasChart ? stabletta.chartBeside(element) : () => {};
    painters[name] = () => {
      props.drawn = regions[name]?.html ?? "";
      plot(regions[name]?.figure);
    };
    painters[name]();
  }

  function show(drawn) {
    for (const name of new Set([...Object.keys(regions), ...Object.keys(drawn)])) {
      if (drawn[name]?.digest === regions[name]?.digest) continue;
      if (drawn[name]) regions[name] = drawn[name];
      else delete regions[name];
      painters[name]?.();
    }
  }

  async function start(given, draw, update) {
    if (layout) return;
    [layout, updateControls] = [given, update];
    let last = {};
    for (;;) {
      while (performance.now() < quietUntil) await sleep(50);
      const asked = edits, shown = Object.fromEntries(Object.entries(regions).map(([name, one]) => [name, one.digest]));
      const request = structuredClone({visitor, choices, uploads, shown, version: last.version});
      const reply = await Promise.race([draw(request), sleep(PATIENCE_MS)]).catch(() => null);
      if (!reply?.version) {
        setState("offline");
        await sleep(RETRY_MS);
        continue;
      }
      if (reply.regions) {
        show((last = reply).regions);
        reply.lost.forEach(stabletta.sendAgain);
        if (reply.lost.length) delete last.version;  // They come back under the same paths.
      }
      if (asked !== edits) continue;
      derived = structuredClone(last.controls);
      syncControls();
      await sleep(0);  // Gradio paints the regions.
      if (asked !== edits) continue;
      drawnEdits = asked;
      const isUploading = Object.values(uploads).some(one => !one.paths && !one.problem);
      setState(last.busy || isUploading ? "working" : "settled");
      while (presses.length && asked === edits) press(document.getElementById(presses.shift()));
      if (asked === edits) await new Promise(done => { wake = done; if (last.busy) setTimeout(done, POLL_MS); });
    }
  }

  function press(button) {
    if (!button?.dataset.choose) return;
    choose(JSON.parse(button.dataset.choose));
    syncControls();
  }

  // What a button with an id chooses depends on the other choices, so it is read from their drawing.
  addEventListener("click", ({target}) => {
    const button = target.closest?.("button[data-choose], button.action");
    if (button?.id && (drawnEdits !== edits || presses.length)) presses.push(button.id);
    else if (target.closest?.("button.retry")) choose({attempt: (choices.attempt ?? 0) + 1});
    else press(button);
  });

  return {start, mount, choose, enter, changed, controlUpdates, choices, uploads, sleep};
})();
