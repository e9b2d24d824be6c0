// The browser's half of ui/shelves.py. Each label is an item of its own, so that two windows never overwrite each other.
(() => {
  const PREFIX = `stabletta label 1 ${location.pathname} `, unstored = new Map();
  let latest = 0;

  function all() {
    let stored = [];
    try { stored = Object.entries(localStorage); } catch {}  // A browser may refuse storage. `put` then says so.
    const shelves = {};
    for (const [item, text] of [...stored, ...unstored].filter(([item]) => item.startsWith(PREFIX))) {
      const [shelf, key] = item.slice(PREFIX.length).split(" ");
      (shelves[shelf] ??= {})[key] = JSON.parse(text);
    }
    return shelves;
  }

  // Store entries by their pictures' keys, and tell whether they will outlast this page.
  function put(shelf, entries) {
    latest = Math.max(Date.now(), latest + 1);
    for (const [key, entry] of Object.entries(entries)) {
      const item = `${PREFIX}${shelf} ${key}`, text = JSON.stringify({...entry, time: latest});
      try { localStorage.setItem(item, text); unstored.delete(item); } catch { unstored.set(item, text); }
    }
    stabletta.change();
    return !unstored.size;
  }

  // Drop what the server has saved in its table, unless it has been changed again since.
  function drop(shelf, receipts) {
    const held = all()[shelf] ?? {};
    for (const key of Object.keys(receipts).filter(key => held[key]?.time === receipts[key])) {
      const item = `${PREFIX}${shelf} ${key}`;
      if (!unstored.delete(item)) localStorage.removeItem(item);
    }
  }

  // Another window may have labelled meanwhile.
  for (const event of ["storage", "focus"]) addEventListener(event, () => stabletta.choices.tab === "label" && stabletta.redraw());
  stabletta.sendWith("label", "shelves", all);
  stabletta.shelves = {put, drop};
})();
