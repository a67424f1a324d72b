"""One document type, its renderers, and the envelope of every JSON result.

A feature's view turns a result into a `Document`, or into the fields of its JSON. Views escape nothing:
each renderer takes all text to be untrusted.
"""
