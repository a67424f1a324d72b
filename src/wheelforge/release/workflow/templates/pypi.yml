      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v7 # zizmor: ignore[unpinned-uses]
        with:
          name: verified
          path: wheelhouse/*.whl
          compression-level: 0
          overwrite: true

  pypi:
    name: Publish to PyPI
%{if_verified}    needs: verify
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # Trusted publishing.
    steps:
      - uses: actions/download-artifact@v8 # zizmor: ignore[unpinned-uses]
        with:
          name: verified
          path: dist
      # PyPI accepts a file that it already has, so a second try resumes. skip-existing would hide one that differs.
      - uses: pypa/gh-action-pypi-publish@v1.14.2 # zizmor: ignore[unpinned-uses]
