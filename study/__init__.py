"""The study behind docs/findings.md: how well open loop predicts closed loop, across many policies."""
