rules:
  unpinned-uses:
    config:
      policies:
        actions/*: ref-pin
  self-repository:
    # actionlint 1.7 refuses the `$/` spelling that zizmor asks for.
    ignore: [ci.yml]
