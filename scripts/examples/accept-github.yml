# Accepts the server of a self-hosted GitHub Actions runner, nightly and on request.
# Copy it to .github/workflows. The runner needs the label `gpu`, and `muster` in PATH.
name: Accept the GPU server

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * *"

permissions: {}

# Two runs at once would measure each other.
concurrency: muster-accept

jobs:
  accept:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 20
    steps:
      # The runner empties its temporary folder for each job, so no old result is kept by mistake.
      - name: Accept
        run: muster accept --expect-gpus 8 --out "$RUNNER_TEMP/muster-accept"

      - name: Keep report.html, junit.xml and accept.json, whatever the verdict
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: muster-accept
          path: ${{ runner.temp }}/muster-accept
          if-no-files-found: error
