"""Checking that each kernel of a file runs on each GPU.

`read.read_contents` reads the file, `judge.judge` puts a `Question` to its contents, and the answer is a
`result.FileResult`: a verdict for each GPU, and findings. The question comes from `options.parse_question`,
or from a cell or a policy file through `plan.question`.

To judge, `context` has `coverage` work out what each GPU would load, and each of the `rules` then reports
its findings. `bundle` and `environment` repeat that for each build and each distribution.
"""
