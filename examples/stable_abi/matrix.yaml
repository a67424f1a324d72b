# One architecture, and one abi3 wheel for every Python.
cuda: 13.0
torch: 2.11.0
python: [3.12, 3.13]
sm: 90a
