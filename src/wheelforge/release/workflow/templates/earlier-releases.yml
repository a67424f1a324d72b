      - if: github.ref_type == 'tag'
        name: Refuse to change a wheel that an earlier release holds
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh api --paginate "repos/$GITHUB_REPOSITORY/releases" > "$RUNNER_TEMP/lists" --jq \
            '.[] | select(.draft | not) | .assets[] | select(.name == "wheelforge-index.json") | .browser_download_url'
          mkdir "$RUNNER_TEMP/joined"
          xargs wheelforge index "$RUNNER_TEMP/joined" --keep wheelhouse/wheelforge-index.json < "$RUNNER_TEMP/lists"
