// Plotly figures that are updated in place. gr.Plot builds each one anew, which is too slow for a slider.
stabletta.chart = (element, props, watch) => {
  const [frame, canvas, ring] = ["framed", "chart", "ring"].map(className => Object.assign(document.createElement("div"), {className}));
  frame.append(canvas, ring);
  element.after(frame);
  let width = 0, drawn, drawnWidth;

  const placeRing = ([x, y], {xaxis, yaxis, margin, height}) => {
    const share = (value, {range: [low, high]}) => (value - low) / (high - low);
    ring.style.left = `${margin.l + share(x, xaxis) * (width - margin.l - margin.r)}px`;
    ring.style.top = `${height - margin.b - share(y, yaxis) * (height - margin.t - margin.b)}px`;
  };

  const draw = () => {
    const figure = props.value && JSON.parse(props.value).figure;
    canvas.hidden = !figure;
    ring.hidden = !figure?.layout?.meta?.ring;
    // Margins that were fitted to another width would be kept.
    if (drawn && (!figure || width !== drawnWidth)) {
      Plotly.purge(canvas);
      drawn = undefined;
    }
    if (!figure || !width) return;
    const {meta, ...layout} = figure.layout, content = JSON.stringify([figure.data, layout]);
    if (!ring.hidden) placeRing(meta.ring, layout);
    if (content !== drawn) Plotly.react(canvas, figure.data, {...layout, width, showlegend: false}, {displayModeBar: false});
    [drawn, drawnWidth] = [content, width];
  };
  new ResizeObserver(([{contentRect}]) => {
    if (contentRect.width !== width) requestAnimationFrame(draw);
    width = contentRect.width;
  }).observe(canvas);
  watch("value", draw);
  draw();
};
