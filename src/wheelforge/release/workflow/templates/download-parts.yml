      - uses: actions/download-artifact@v8 # zizmor: ignore[unpinned-uses]
        continue-on-error: true
        with:
          pattern: part-${{ matrix.id }}@*
          path: ${{ runner.temp }}/compiled
          merge-multiple: true
