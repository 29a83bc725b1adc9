# docs/operations.md says what to do about each. None rests on a bar's age alone, so a closed
# market fires nothing.
groups:
  - name: nextbar
    rules:
      - alert: NextbarDown
        expr: up{job="nextbar"} == 0 or nextbar_scheduler_stalled == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: nextbar does not answer, or its scheduler has stalled

      - alert: NextbarStoreFailing
        expr: nextbar_store_failing == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The store cannot be written, so no new forecasts are issued

      - alert: NextbarStaleData
        expr: nextbar_series_behind == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.symbol }} {{ $labels.timeframe }}: a closed bar is overdue"

      - alert: NextbarSeriesFailing
        expr: nextbar_series_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.symbol }} {{ $labels.timeframe }} keeps failing"

      - alert: NextbarInputMissing
        expr: nextbar_input_missing == 1 or nextbar_feature_missing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.symbol }} {{ $labels.timeframe }} is forecast without {{ $labels.input }}{{ $labels.feature }}"

      - alert: NextbarTrainingFailed
        expr: nextbar_training_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.symbol }} {{ $labels.timeframe }}: nightly training keeps failing"

      # Over 200 forecasts, chance alone moves the coverage by about three points.
      - alert: NextbarCalibrationLost
        expr: >
          abs(nextbar_coverage_ratio{book="live"} - 0.8) > 0.1
          and nextbar_scored_bars{book="live"} >= 200
          or nextbar_promise_missed{book="live"} == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.symbol }} {{ $labels.timeframe }}:
            {{ if $labels.level }}{{ $labels.level }} at horizon {{ $labels.horizon }} is not touched 5% of the time
            {{- else }}the 80% band is off by over ten points{{ end }}

      - alert: NextbarSourceThrottled
        expr: nextbar_source_throttled == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} is refusing requests"

      - alert: NextbarEditRefused
        expr: nextbar_reload_failing == 1
        labels: { severity: warning }
        annotations:
          summary: The last edit of the settings was refused, and would stop a restart
