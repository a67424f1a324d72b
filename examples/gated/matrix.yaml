# A part that is opt-in, absent below CUDA 12.4, and has targets of its own.
cuda: [12.2, 12.4, 12.9]
python: 3.12
sm: [80, 90]
modules:
  center:
    files: "_center*.so"
    when: {cuda: ">=12.4"}
    env: {GATED_CENTER: "1"}
    sm:
      - {sm: compute_90, when: {cuda: "<12.8"}}
      - {sm: [90, 100, compute_120], when: {cuda: ">=12.8"}}
