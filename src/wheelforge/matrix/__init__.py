"""From matrix.yaml to cells.

`load` calls the stages in turn: `document` parses the YAML, `validate` reads it into the `model`, `expand`
lists the points of the axes, and `cell` resolves each point. Every stage reports to one `Problems`.
"""
