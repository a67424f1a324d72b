gpus: [A100, H100, {gpus: RTX 5090, jit: true}]
check:
  min-driver: 580
packages:
  my-ops:
    check:
      require: "int4_*"
      allow: [{kernels: "fp8_*", gpus: "<8.9", why: needs FP8 tensor cores}]
  "legacy-*": {gpus: [A100]}
