// Plotly figures that are updated in place. gr.Plot builds each one anew, which is too slow for a slider.
stabletta.chart = (element, props, watch) => {
  const canvas = Object.assign(document.createElement("div"), {className: "chart"});
  element.after(canvas);
  let width = 0, drawn, drawnWidth;
  const draw = () => {
    const figure = props.value && JSON.parse(props.value).figure;
    canvas.hidden = !figure;
    // Margins that were fitted to another width would be kept.
    if (drawn && (!figure || width !== drawnWidth)) {
      Plotly.purge(canvas);
      drawn = undefined;
    }
    if (!figure || !width) return;
    // Plotly skips the traces only if it gets the very same objects again.
    const traces = JSON.stringify(figure.data), data = traces === drawn ? canvas.data : figure.data;
    [drawn, drawnWidth] = [traces, width];
    Plotly.react(canvas, data, {...figure.layout, width, showlegend: false}, {displayModeBar: false});
  };
  new ResizeObserver(([{contentRect}]) => {
    if (contentRect.width !== width) requestAnimationFrame(draw);
    width = contentRect.width;
  }).observe(canvas);
  watch("value", draw);
  draw();
};
