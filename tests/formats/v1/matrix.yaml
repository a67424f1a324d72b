# One build for each group, merged into one wheel. Without `layout`, one fat library holds all four targets.
cuda: 13.0
python: 3.12
sm: [80, 86, 89, 90]
layout: {split: [[86], [89], [80, 90]]}
