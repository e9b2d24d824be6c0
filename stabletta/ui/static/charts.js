// Plotly figures that are updated in place. gr.Plot builds each one anew, which is too slow for a slider.
stabletta.chartBeside = element => {
  const canvas = Object.assign(document.createElement("div"), {className: "chart"});
  element.after(canvas);
  let figure, width = 0, drawn, drawnWidth;
  const draw = () => {
    canvas.hidden = !figure;
    if (!figure || !width) return;
    const {data, layout} = JSON.parse(figure);
    // Plotly skips the traces only if it gets the very same objects again.
    const traces = JSON.stringify(data), unchanged = traces === drawn && width === drawnWidth;
    // Margins that were fitted to another width would be kept.
    if (width !== drawnWidth) Plotly.purge(canvas);
    [drawn, drawnWidth] = [traces, width];
    Plotly.react(canvas, unchanged ? canvas.data : data, {...layout, width, showlegend: false}, {displayModeBar: false});
  };
  new ResizeObserver(([{contentRect}]) => {
    if (contentRect.width !== width) requestAnimationFrame(draw);
    width = contentRect.width;
  }).observe(canvas);
  return next => {
    figure = next;
    if (!figure && drawn) Plotly.purge(canvas);
    if (!figure) drawn = undefined;
    draw();
  };
};
