rule_files: [../../config/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a closed market fires nothing
    interval: 1m
    input_series:
      - { series: 'up{job="nextbar"}', values: 1x4000 }
      - { series: 'nextbar_bar_age_seconds{symbol="SPY"}', values: 0+60x4000 }
      - { series: 'nextbar_series_behind{symbol="SPY"}', values: 0x4000 }
      - { series: 'nextbar_coverage_ratio{symbol="SPY", book="live"}', values: 0.79x4000 }
      - { series: 'nextbar_scored_bars{symbol="SPY", book="live"}', values: 500x4000 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 64h, exp_samples: [] }

  - name: a blip or a short record fires nothing
    interval: 1m
    input_series:
      - { series: 'nextbar_series_behind{symbol="SPY"}', values: 0x57 1x3 }
      - { series: 'nextbar_source_throttled{source="yahoo"}', values: 0x57 1x3 }
      - { series: 'nextbar_coverage_ratio{symbol="SPY", book="live"}', values: 0.5x60 }
      - { series: 'nextbar_scored_bars{symbol="SPY", book="live"}', values: 20x60 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 1h, exp_samples: [] }

  - name: each lasting fault fires its alert
    interval: 1m
    input_series:
      - { series: 'up{job="nextbar"}', values: 0x60 }
      - { series: nextbar_store_failing, values: 1x60 }
      - { series: nextbar_reload_failing, values: 1x60 }
      - { series: 'nextbar_series_behind{symbol="SPY", timeframe="1h"}', values: 1x60 }
      - { series: 'nextbar_series_failing{symbol="SPY"}', values: 1x60 }
      - { series: 'nextbar_training_failing{symbol="SPY"}', values: 1x60 }
      - { series: 'nextbar_source_throttled{source="yahoo"}', values: 1x60 }
      - { series: 'nextbar_coverage_ratio{symbol="SPY", book="live"}', values: 0.65x60 }
      - { series: 'nextbar_scored_bars{symbol="SPY", book="live"}', values: 300x60 }
    alert_rule_test:
      - alertname: NextbarStaleData
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, symbol: SPY, timeframe: 1h }
            exp_annotations: { summary: "SPY 1h: a closed bar is overdue" }
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="NextbarDown"}', value: 1 }
          - { labels: '{alertname="NextbarStoreFailing"}', value: 1 }
          - { labels: '{alertname="NextbarStaleData"}', value: 1 }
          - { labels: '{alertname="NextbarSeriesFailing"}', value: 1 }
          - { labels: '{alertname="NextbarTrainingFailed"}', value: 1 }
          - { labels: '{alertname="NextbarCalibrationLost"}', value: 1 }
          - { labels: '{alertname="NextbarSourceThrottled"}', value: 1 }
          - { labels: '{alertname="NextbarEditRefused"}', value: 1 }

  - name: a level that missed its promise is named
    interval: 1m
    input_series:
      - { series: 'nextbar_promise_missed{symbol="X", timeframe="1h", book="live", horizon="20", level="low_q05"}', values: 1x60 }
      - { series: 'nextbar_promise_missed{symbol="X", timeframe="1h", book="live", horizon="20", level="high_q95"}', values: 0x60 }
    alert_rule_test:
      - alertname: NextbarCalibrationLost
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, symbol: X, timeframe: 1h, book: live, horizon: "20", level: low_q05 }
            exp_annotations: { summary: "X 1h: low_q05 at horizon 20 is not touched 5% of the time" }

  - name: an input or a feature that stays missing is named
    interval: 1m
    input_series:
      - { series: 'nextbar_input_missing{symbol="X", timeframe="1h", input="push:DEAD 1h"}', values: 1x30 }
      - { series: 'nextbar_input_missing{symbol="X", timeframe="1h", input="push:BACK 1h"}', values: 1x10 0x20 }
      - { series: 'nextbar_feature_missing{symbol="X", timeframe="1h", feature="funding"}', values: 1x30 }
    alert_rule_test:
      - alertname: NextbarInputMissing
        eval_time: 10m
        exp_alerts: []
      - alertname: NextbarInputMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, symbol: X, timeframe: 1h, input: "push:DEAD 1h" }
            exp_annotations: { summary: "X 1h is forecast without push:DEAD 1h" }
          - exp_labels: { severity: warning, symbol: X, timeframe: 1h, feature: funding }
            exp_annotations: { summary: "X 1h is forecast without funding" }
