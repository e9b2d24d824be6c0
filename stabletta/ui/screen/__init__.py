"""What is shown is a function of what is chosen.

The browser holds the choices, and sends all of them whenever one changes. The server answers with the open tab's
`draw(host, choices, jobs)`, which is the whole screen. A drawing asks `jobs` for results by their inputs, so it can get
no result of other inputs, and the server holds nothing that cannot be computed again.
"""
