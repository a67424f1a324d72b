
  gpu-test:
    name: Test on a GPU
%{if_gathered}    needs: [plan, %gathered]
    runs-on: [%gpu_runner]
    permissions:
      contents: read
    steps:
      - *checkout
      - uses: actions/setup-python@v6 # zizmor: ignore[unpinned-uses]
        with:
          python-version: |
            ${{ needs.plan.outputs.pythons }}
            3.13
      - name: Remove the wheelforge that an earlier run left on this runner
        run: python -m pip uninstall --yes wheelforge-cuda
      - *install
      - uses: actions/download-artifact@v8 # zizmor: ignore[unpinned-uses]
        with:
          pattern: built-*
          path: wheelhouse
          merge-multiple: true
      - name: Merge the cells of each bundle, if there is one
        run: wheelforge merge wheelhouse -m "$MATRIX_FILE" --no-test
      - run: wheelforge test wheelhouse -m "$MATRIX_FILE" --only "$GPU_CELLS"
      - uses: actions/upload-artifact@v7 # zizmor: ignore[unpinned-uses]
        with:
          name: tested
          path: wheelhouse/%tested
          if-no-files-found: error
          overwrite: true
