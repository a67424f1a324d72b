project: examples/basic
cuda: [12.6, 13.0]
python: [3.11, 3.12]
sm:
  - 80
  - 86
  - 89
  - 90
  - {sm: [100, 120+ptx], when: {cuda: ">=12.8"}}
