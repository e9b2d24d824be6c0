"""What is shown is a function of what is chosen.

The browser holds the choices. Whenever one changes, a Gradio event calls the open tab's `draw(host, choices, jobs)`,
which is the whole screen. A drawing asks `jobs` for results by their inputs, so it can get no result of other inputs.
Work that is still to be done goes through Gradio's queue, and each of its steps is drawn in the same way.
"""
