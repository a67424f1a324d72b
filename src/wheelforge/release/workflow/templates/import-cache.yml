      - name: Import the compiler cache
        continue-on-error: true # A refused file costs time only.
        env:
          WHEELFORGE_CACHE: ${{ runner.temp }}/wheelforge
        run: |
          mkdir -p "$RUNNER_TEMP/compiled"
          find "$RUNNER_TEMP/compiled" -type f -exec wheelforge cache import {} +
