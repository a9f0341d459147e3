# Prometheus alert rules. They expect the scrape job to be named foopipes.
groups:
  - name: foopipes
    rules:
      - alert: FoopipesDown
        expr: up{job="foopipes"} == 0 or absent(up{job="foopipes"})
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Foopipes {{ $labels.instance }} does not answer." }
      - alert: FoopipesNotReady
        expr: foopipes_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot use a queue, a store or its disk. Its log says which." }
      - alert: FoopipesConfigRefused
        expr: foopipes_config_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} runs an older config, and would not start with the present one." }
      - alert: FoopipesServiceDown
        expr: max by (service, origin) (foopipes_service_down) == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Work waits for {{ $labels.origin }}." }
      - alert: FoopipesDeadLetters
        expr: max by (pipeline) (foopipes_dead_letters) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $value }} dead letters of {{ $labels.pipeline }} wait for a replay." }
      - alert: FoopipesBacklogOld
        expr: max by (pipeline) (foopipes_backlog_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A message for {{ $labels.pipeline }} has waited {{ $value | humanizeDuration }}." }
      # Brokers do not tell a backlog's age.
      - alert: FoopipesBacklogStuck
        expr: >
          max by (pipeline) (foopipes_backlog) > 0
          unless sum by (pipeline) (rate(foopipes_runs_total[15m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.pipeline }} has a backlog and finishes no runs." }
      - alert: FoopipesPaused
        expr: max by (pipeline) (foopipes_paused) == 1
        for: 4h
        labels: { severity: info }
        annotations: { summary: "{{ $labels.pipeline }} is still paused." }
