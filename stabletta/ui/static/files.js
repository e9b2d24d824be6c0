// File pickers. Files are chosen at once and arrive later, so a slow upload cannot undo a later choice.
// The browser keeps them, and sends them again after a network cut or when the server has deleted them.
(() => {
  const {choices, uploads, choose, changed, sleep} = stabletta;
  const RETRY_MS = 1000, held = {};
  let count = 0;

  async function send(id, wait = 0) {
    const upload = uploads[id], body = new FormData(), {files, stop} = held[id];
    upload.paths = null;
    files.forEach(file => body.append("files", file));
    await sleep(wait);
    while (!upload.paths && !upload.problem && !stop.signal.aborted) {
      try {
        const reply = await fetch(`${gradio_config.root}/gradio_api/upload`, {method: "POST", body, signal: stop.signal});
        if (reply.ok) upload.paths = await reply.json();
        else upload.problem = `The server refused the upload (${reply.status}). Try fewer or smaller files.`;
      } catch {
        // A folder, or a file that has changed since it was chosen, fails as the network does.
        await Promise.all(files.map(file => file.slice(0, 1).arrayBuffer())).then(
          () => sleep(RETRY_MS),
          () => { upload.problem = "That could not be read. Choose the files themselves, not their folder."; });
      }
    }
    changed();
  }

  function pick(picker, chosen) {
    const {name, most, megabytes} = picker.dataset, id = `upload-${++count}`;
    const files = [...chosen].slice(0, most > 1 ? Infinity : 1), upload = {names: files.map(file => file.name)};
    if (!files.length) return;
    const size = files.reduce((sum, file) => sum + file.size, 0) / 1e6;
    if (files.length > most) upload.problem = `That is ${files.length} files, and the limit here is ${most}. Choose fewer.`;
    if (size > megabytes) upload.problem = `That is ${Math.ceil(size)} MB, and the limit here is ${megabytes} MB. Choose something smaller.`;
    [uploads[id], held[id]] = [upload, {files, stop: new AbortController()}];
    choose({[name]: id});
    if (!upload.problem) send(id);
  }

  function dropReplaced() {
    for (const id of Object.keys(uploads).filter(id => !Object.values(choices).includes(id))) {
      held[id].stop.abort();
      delete uploads[id];
      delete held[id];
    }
  }

  async function photograph(picker) {
    const dialog = document.createElement("dialog");
    dialog.className = "camera";
    dialog.innerHTML = `<video autoplay muted playsinline></video><form method="dialog" class="buttons">
      <button class="action primary" value="take">Take the photo</button><button class="action">Cancel</button></form>`;
    document.querySelector(".gradio-container").append(dialog);
    dialog.showModal();
    const video = dialog.firstChild, closed = new Promise(done => { dialog.onclose = done; });
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia({video: {facingMode: "environment"}});
    } catch {
      dialog.querySelector(".primary").remove();
      video.replaceWith("No camera is available to this page. Upload a photo instead.");
    }
    await closed;
    if (dialog.returnValue === "take" && video.videoWidth) {
      const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
      canvas.getContext("2d").drawImage(video, 0, 0);
      pick(picker, [new File([await canvas.convertToBlob({type: "image/jpeg"})], "camera.jpg")]);
    }
    video.srcObject?.getTracks().forEach(track => track.stop());
    dialog.remove();
  }

  function saveReport(frame) {
    const href = URL.createObjectURL(new Blob([frame.srcdoc], {type: "text/html"}));
    Object.assign(document.createElement("a"), {download: "report.html", href}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  }

  const inOpenTab = () => [...document.querySelectorAll(".picker")].find(picker => picker.offsetParent);
  addEventListener("change", ({target}) => {
    if (!target.matches(".picker input")) return;
    pick(target.closest(".picker"), target.files);
    target.value = "";
    dropReplaced();
  });
  // A file that misses the picker would otherwise replace the page.
  addEventListener("dragover", event => event.preventDefault());
  for (const kind of ["drop", "paste"]) addEventListener(kind, event => {
    const {files} = event.dataTransfer ?? event.clipboardData, picker = event.target.closest?.(".picker") ?? inOpenTab();
    if (!files.length) return;
    event.preventDefault();
    if (picker) pick(picker, files);
    dropReplaced();
  });
  addEventListener("click", ({target}) => {
    if (target.matches(".picker .photograph")) photograph(target.closest(".picker"));
    if (target.matches(".save-report")) saveReport(document.querySelector(".report"));
    dropReplaced();
  });
  // The sandbox hides a report's height, so the report tells it.
  addEventListener("message", ({source, data}) => {
    const frame = document.querySelector(".report");
    if (frame && source === frame.contentWindow) frame.style.height = `${Math.ceil(data) + 2}px`;
  });

  stabletta.sendAgain = id => uploads[id]?.paths && send(id, RETRY_MS / 4);
})();
