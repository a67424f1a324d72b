      - if: github.ref_type == 'tag'
        name: List the wheels at their release URLs
        run: |
          assets="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          wheelforge index wheelhouse -o "$RUNNER_TEMP/site" --base-url "$assets"
          cp "$RUNNER_TEMP/site/wheelforge-index.json" wheelhouse
%{earlier_releases}      - if: github.ref_type == 'tag'
        uses: actions/upload-artifact@v7 # zizmor: ignore[unpinned-uses]
        with:
          name: verified
          path: wheelhouse
          compression-level: 0
          overwrite: true

  release:
    name: Publish the release
%{if_verified}    needs: verify
    runs-on: ubuntu-24.04
    permissions:
      contents: write # To make the release.
    steps:
      - uses: actions/download-artifact@v8 # zizmor: ignore[unpinned-uses]
        with:
          name: verified
          path: wheelhouse
      - name: Upload what the release lacks, and publish it
        working-directory: wheelhouse
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          api="repos/$GH_REPO/releases"

          upload() {
            local missing=() outdated=()
            for file in "$@"; do
              read -r _ id state digest <<< "$(awk -v name="$file" '$1 == name' <<< "$assets")"
              if [ "$state $digest" = "uploaded sha256:$(sha256sum < "$file" | cut -c1-64)" ]; then
                continue
              elif [[ $is_draft == false && $state == uploaded && $file == *.whl ]]; then
                echo "::error::$file is already published with other content. Release a new version"
                exit 1
              fi
              missing+=("$file")
              outdated+=(${id:+"$id"})
            done
            for id in "${outdated[@]}"; do
              gh api --method DELETE "$api/assets/$id" || return
            done
            [ "${#missing[@]}" = 0 ] || gh release upload "$GITHUB_REF_NAME" "${missing[@]}"
          }

          publish() {
            found="$(gh api --paginate "$api" --jq '.[] | select(.tag_name == env.GITHUB_REF_NAME) | "\(.id) \(.draft)"')" || return
            read -r release is_draft <<< "$found"
            assets=""
            if [ -n "$release" ]; then
              assets="$(gh api --paginate "$api/$release/assets" --jq '.[] | "\(.name) \(.id) \(.state) \(.digest)"')" || return
            else
              gh release create "$GITHUB_REF_NAME" --draft --generate-notes || return
            fi
            # The list comes last, so that no index links to a file that is not there yet.
            upload [[:alnum:]]*.whl* && upload wheelforge-index.json && gh release edit "$GITHUB_REF_NAME" "${options[@]}"
          }

          options=(--draft=false)
          if grep -Eiq '^[^+]*[0-9][._-]?(a|b|c|rc|alpha|beta|pre|preview|dev)([^a-z]|$)' <<< "$GITHUB_REF_NAME"; then
            options+=(--prerelease)
          fi
          for pause in 10 30 90 270; do
            publish && exit
            sleep "$pause"
          done
          publish

  pages:
    name: Publish the index
%{if_released}    needs: release
    runs-on: ubuntu-24.04
    concurrency: wheelforge-pages
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    permissions:
      contents: read
      pages: write # To deploy the index.
      id-token: write # Pages asks where a deployment comes from.
    steps:
      - *checkout
      - *python
      - *install
      - name: Find the list of wheels in every release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh api --paginate "repos/$GITHUB_REPOSITORY/releases" > "$RUNNER_TEMP/lists" --jq \
            '.[] | select(.draft | not) | .assets[] | select(.name == "wheelforge-index.json") | .browser_download_url'
      - name: Join them in one index
        run: |
          mkdir "$RUNNER_TEMP/site"
          xargs wheelforge index "$RUNNER_TEMP/site" --keep < "$RUNNER_TEMP/lists"
      - uses: actions/upload-pages-artifact@v5 # zizmor: ignore[unpinned-uses]
        with:
          name: pages-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
      - id: deploy
        uses: actions/deploy-pages@v5 # zizmor: ignore[unpinned-uses]
        with:
          artifact_name: pages-${{ github.run_attempt }}
